"""Arrays on a device."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hal.core.block import Block
from hal.core.dtypes import Array, as_array, as_dtype
from hal.core.errors import ArgumentError, BoundsError, DTypeError, ShapeError, UnsupportedError
from hal.core.guard import Guard
from hal.core.layout import Layout, Strided, spread
from hal.core.weight_log import note_reading

if TYPE_CHECKING:
    from hal.core.device import Device

DLPACK_HOST = (1, 0)
"""DLPack's device type and number for the host's memory."""


class _ExportError(UnsupportedError, BufferError):
    """DLPack's consumers know a refusal by its being a `BufferError`."""


class Tensor(Strided):
    """A strided array in a block. Make one with `Device.tensor` or `Device.empty`.

    A tensor holds its memory whatever becomes of the block's count, and views share it. Copies to
    and from the host wait for the queues that have used the memory. Any number of threads may
    read; a write is the caller's to order against other uses.
    """

    def __init__(self, block: Block, layout: Layout) -> None:
        if not isinstance(block, Block) or not isinstance(layout, Layout):
            raise ArgumentError(
                "a Tensor takes a Block and a Layout, such as Layout.dense(shape, dtype)"
            )
        self.block = block
        self.allocation = block.allocation
        self.device = block.device
        self._origin, self._room = block.offset, block.size
        self.layout = self._checked(layout)

    def with_layout(self, layout: Layout) -> Self:
        view = copy.copy(self)
        view.layout = self._checked(layout)
        return view

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as in NumPy."""
        return self.layout.byte_strides

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes

    @property
    def offset(self) -> int:
        """Where the element at index zero lies in the native buffer, in bytes."""
        return self._origin + self.layout.offset * self.dtype.itemsize

    @property
    def bounds(self) -> tuple[int, int]:
        """The half-open range of the native buffer's bytes that holds every element."""
        start, end = self.layout.bounds
        return (self._origin + start, self._origin + end)

    def numpy(self) -> Array:
        """A copy on the host, with the axes in the same order in memory."""
        note_reading()
        start, end = self.bounds
        memory = np.empty(end - start, np.uint8)
        if self.size:
            self.allocation.begin_read()
            self.allocation.synchronize()
            with Guard(self.device.info.spec):
                self.device.read(self.allocation.handle, start, memory)
        array = self.layout.view_of(memory, self._origin - start)
        forward = min(self.strides, default=0) >= 0
        return array if forward and self.layout.is_dense else array.copy(order="K")

    def write(self, array: ArrayLike) -> None:
        """Overwrite the elements with those of a host array of the same shape and dtype."""
        array = as_array(array)
        if array.shape != self.shape:
            raise ShapeError(f"cannot write shape {array.shape} to a tensor of shape {self.shape}")
        if as_dtype(array.dtype) != self.dtype:
            raise DTypeError(f"cannot write {array.dtype} to a tensor of {self.dtype}")
        if not self.layout.is_dense or min(self.strides, default=0) < 0:
            self.device.kernel("copy", self.device.tensor(array), out=self).run()
            return
        in_order = np.ascontiguousarray(array.transpose(self.layout.order), self.dtype)
        self.allocation.begin_write()
        if self.size:
            self.allocation.synchronize()
            data = in_order.ravel().view(np.uint8)
            with Guard(self.device.info.spec):
                self.device.write(self.allocation.handle, self.offset, data)

    def to(self, device: Device) -> Tensor:
        """This tensor if it is on `device`, otherwise a copy there."""
        if not hasattr(device, "tensor"):
            raise ArgumentError(f"`to` takes a device, not {device!r}; open one with hal.device()")
        return self if device is self.device else device.tensor(self.numpy())

    def copy(self, *, order: Sequence[int] | None = None) -> Tensor:
        """A dense copy on the device. `order` is as for `Device.empty`."""
        result = self.device.empty(self.shape, self.dtype, order=order)
        self.device.kernel("copy", self, out=result).run()
        return result

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """A view if the strides allow one, otherwise a copy. One extent may be -1."""
        layout = self.layout.reshaped(spread(shape, "an extent"))
        return self.with_layout(layout) if layout else self.copy().reshape(*shape)

    def freeze(self) -> Self:
        """Forbid writes to the whole buffer for good, so that kernels pack it only once.

        If another library shares the memory already, the caller promises that it writes no more.
        """
        self.allocation.synchronize()
        self.allocation.frozen, self.allocation.writable = True, False
        return self

    @property
    def is_frozen(self) -> bool:
        return self.allocation.frozen

    def derive(self, form: Hashable, build: Callable[[], Tensor]) -> Tensor:
        """Another form of this frozen tensor, built on first request and kept with its memory."""
        key, derived = (form, self.layout, self.offset), self.allocation.derived
        return derived[key] if key in derived else derived.setdefault(key, build().freeze())

    def __len__(self) -> int:
        if not self.ndim:
            raise ShapeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        raise ArgumentError("a tensor has no truth value; test it against None, or use .numpy()")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a tensor becomes an array by a copy; np.from_dlpack shares memory")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if (wanted := options.get("dl_device")) not in (None, self.device.dlpack_device):
            spec = self.device.info.spec
            if wanted != DLPACK_HOST:
                raise _ExportError(f"{spec} cannot export to DLPack's device {wanted}")
            if options.get("copy") is False:
                raise _ExportError(f"memory of {spec} reaches the host by a copy")
            # NumPy marks a capsule as a copy only if it has made one itself.
            return self.numpy().__dlpack__(**{**options, "copy": True})
        try:
            return self.device.to_dlpack(self, **options)
        except UnsupportedError as error:
            raise _ExportError(*error.args) from error

    def __dlpack_device__(self) -> tuple[int, int]:
        if self.device.dlpack_device is None:
            raise _ExportError(f"{self.device.info.spec} has no DLPack; copy with .numpy()")
        return self.device.dlpack_device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self.device.cuda_array_interface(self)

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype} {self.shape} on {self.device.info.spec}>"

    def _checked(self, layout: Layout) -> Layout:
        info, dtype = self.device.info, layout.dtype
        if dtype not in info.dtypes:
            raise UnsupportedError(f"{info.spec} ({info.name}) does not support {dtype}")
        if self._origin % dtype.itemsize:
            raise ArgumentError(f"a block at offset {self._origin} is not aligned for {dtype}")
        start, end = layout.bounds
        if start < 0 or end > self._room:
            raise BoundsError(
                f"a {dtype} tensor of shape {layout.shape} needs bytes {start} to {end}, "
                f"but its block has {self._room}"
            )
        return layout
