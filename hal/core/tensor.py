"""Arrays on a device."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hal.base import Array, ErrorBoundary, as_array, as_dtype, cached_property
from hal.base.dlpack import exported
from hal.base.errors import (
    ArgumentError,
    BoundsError,
    DTypeError,
    ShapeError,
    StateError,
    UnsupportedError,
)
from hal.core.arithmetic import FUNCTIONS, Arithmetic
from hal.core.block import Block
from hal.core.layout import Index, Layout, Strided, spread
from hal.core.pool import Allocation
from hal.core.trace import current_trace, refuse_in_trace
from hal.core.views import remembered
from hal.core.weight_log import note_reading

if TYPE_CHECKING:
    from hal.core.device import Device

DLPACK_HOST = (1, 0)
"""DLPack's device type and number for the host's memory."""

UNKNOWN_VALUES = (
    "a tensor's values are unknown",
    "Python cannot branch on them or print them. Use hal.array.where, or return the tensor",
)
ELEMENT_IS_A_VALUE = "an element is a value, and cannot be written; x[i, ...] is a view of it"


class _ExportError(UnsupportedError, BufferError):
    """DLPack's consumers know a refusal by its being a `BufferError`."""


class Tensor(Strided, Arithmetic):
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
        view = object.__new__(type(self))
        view.block, view.allocation, view.device = self.block, self.allocation, self.device
        view._origin, view._room = self._origin, self._room
        view.layout = self._checked(layout)
        return view

    @cached_property
    def block(self) -> Block:
        return Block(self.allocation, 0, self._room)

    @cached_property
    def placement(self) -> str:
        """All that a kernel may be configured for. A string, since it remembers its hash."""
        own = _placement(self.device, self.layout, self.offset, self._is_scalar)
        return own + "*" * self.allocation.is_borrowed

    transpose, broadcast_to = remembered(Strided.transpose), remembered(Strided.broadcast_to)

    @property
    def T(self) -> Self:  # noqa: N802
        """A view of a matrix, transposed."""
        if self.ndim != 2:
            raise ShapeError(f".T takes a matrix, not shape {self.shape}; use .mT or .transpose()")
        return self.transpose()

    @property
    def mT(self) -> Self:  # noqa: N802
        """A view with the last two axes swapped."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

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
        refuse_in_trace(*UNKNOWN_VALUES)
        note_reading()
        start, end = self.bounds
        memory = np.empty(end - start, np.uint8)
        if self.size:
            self.allocation.begin_read()
            self.allocation.synchronize()
            with ErrorBoundary(self.device.info.spec):
                self.device.read(self.allocation.handle, start, memory)
        array = self.layout.view_of(memory, self._origin - start)
        forward = min(self.strides, default=0) >= 0
        return array if forward and self.layout.is_dense else array.copy(order="K")

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ShapeError(f"only a tensor of one element is a number, not shape {self.shape}")
        return self.numpy().item()

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def write(self, array: ArrayLike) -> None:
        """Overwrite the elements with those of a host array of the same shape and dtype."""
        array = as_array(array)
        if array.shape != self.shape:
            raise ShapeError(f"cannot write shape {array.shape} to a tensor of shape {self.shape}")
        if as_dtype(array.dtype) != self.dtype:
            raise DTypeError(f"cannot write {array.dtype} to a tensor of {self.dtype}")
        if current_trace():
            self[...] = array
            return
        if not self.layout.is_dense or min(self.strides, default=0) < 0:
            self.device.kernel("copy", self.device.tensor(array), out=self).run()
            return
        in_order = np.ascontiguousarray(array.transpose(self.layout.order), self.dtype)
        self.allocation.begin_write()
        if self.size:
            self.allocation.synchronize()
            data = in_order.ravel().view(np.uint8)
            with ErrorBoundary(self.device.info.spec):
                self.device.write(self.allocation.handle, self.offset, data)

    def to(self, device: Device) -> Tensor:
        """This tensor if it is on `device`, otherwise a copy there."""
        if not hasattr(device, "tensor"):
            raise ArgumentError(f"`to` takes a device, not {device!r}; open one with hal.device()")
        if device is self.device:
            return self
        refuse_in_trace("a tensor cannot change its device", "move it before the call")
        if not self.layout.is_dense or min(self.strides, default=0) < 0:
            can_copy = self.device.prelude is not None
            return self.copy().to(device) if can_copy else device.tensor(self.numpy())
        result = device.empty(self.shape, self.dtype, order=self.layout.order)
        result.allocation.begin_write()
        if self.size:
            self.allocation.begin_read()
            self.allocation.synchronize()
            theirs, ours = self.allocation.handle, result.allocation.handle
            with ErrorBoundary(device.info.spec):
                device.copy_from(self.device, theirs, self.offset, ours, self.nbytes)
        return result

    def to_device(self, device: Device, /, *, stream: None = None) -> Tensor:
        """The Array API standard's name for `to`."""
        return self.to(device)

    def copy(self, *, order: Sequence[int] | None = None) -> Tensor:
        """A dense copy on the device. `order` is as for `Device.empty`."""
        result: Tensor = FUNCTIONS["copied"](self, order=order)
        return result if result.ndim else result[...]  # A view is no scalar.

    @remembered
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

    def __getitem__(self, index: Any) -> Self:
        """As in NumPy, slices give a view, and masks and tensors a copy. Integers give a value."""
        if _selects(index):
            return cast(Self, FUNCTIONS["selected"](self, index))
        view = self._view(index)
        if view.ndim or index is ... or (isinstance(index, tuple) and any(x is ... for x in index)):
            return view
        if self.is_frozen:
            element: Any = self.with_layout(view.layout)  # `view` has a placement already.
        elif current_trace() or self.device.work_groups:
            element = FUNCTIONS["positive"](view)
        else:  # It needs no kernel.
            element = self.device.tensor(view.numpy())
        element._is_scalar = element._is_element = True
        if not current_trace():
            element.allocation.writable = False
        return cast(Self, element)

    def __setitem__(self, index: Any, value: Any) -> None:
        """Write a tensor, an array or a number, which is broadcast, to what the index selects."""
        if self._is_element:
            raise StateError(ELEMENT_IS_A_VALUE)
        if _selects(index):
            FUNCTIONS["assign_selected"](self, index, value)
        else:
            FUNCTIONS["assign"](self._view(index), value)

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self) -> Tensor:
        return +self if self._is_scalar else self.copy(order=self.layout.order)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(FUNCTIONS["asarray"], device=self.device.info.spec), (self.numpy(),)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ArgumentError(
                f"a tensor of shape {self.shape} has no truth value; use .any() or .all(). To find "
                f"one in a list, or to test it against None, use `is`"
            )
        return bool(self.numpy())

    def __hash__(self) -> int:
        return hash(self.numpy()[()]) if self._is_scalar else object.__hash__(self)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise DTypeError(f"only an integer of rank 0 is an index, not {self.outline}")
        return int(self)

    def __float__(self) -> float:
        return float(self._only_value())

    def __complex__(self) -> complex:
        return complex(float(self))

    def __int__(self) -> int:
        return int(self._only_value())

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise ArgumentError(f"hal.array follows the standard of 2024.12, not {api_version!r}")
        return importlib.import_module("hal.array")

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("a tensor becomes an array by a copy; np.from_dlpack shares memory")
        refuse_in_trace(
            UNKNOWN_VALUES[0],
            "NumPy cannot take it. Use hal.array's functions, and its asarray for an array",
        )
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if (wanted := options.get("dl_device")) not in (None, self.device.dlpack_device):
            spec = self.device.info.spec
            if wanted != DLPACK_HOST:
                raise _ExportError(f"{spec} cannot export to DLPack's device {wanted}")
            if options.get("copy") is False:
                raise _ExportError(f"memory of {spec} reaches the host by a copy")
            # NumPy marks a capsule as a copy only if it has made one itself.
            return exported(self.numpy(), **{**options, "copy": True})
        if min(self.strides, default=0) < 0 and not options.get("copy"):
            # PyTorch aborts the process, and DLPack gives a consumer no way to say so.
            consumer = sys._getframe(1).f_globals.get("__name__", "")
            if consumer.partition(".")[0] == "torch":
                raise _ExportError("PyTorch cannot share a reversed view; give it x.copy()")
        self.allocation.settle()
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
        self.allocation.settle()
        return self.device.cuda_array_interface(self)

    def __repr__(self) -> str:
        if not self._has_values():
            return self.outline
        values = np.array2string(self.numpy(), separator=", ", prefix="Tensor(")
        is_abridged = not 0 < self.size <= np.get_printoptions()["threshold"]
        shape = f", shape={self.shape}" * is_abridged
        return f"Tensor({values}{shape}, dtype={self.dtype}, device={self.device.info.spec!r})"

    def __str__(self) -> str:
        return str(self.numpy()) if self._has_values() else repr(self)

    def __format__(self, spec: str) -> str:
        """A format such as `.3f` applies to the one element, as `item` gives it."""
        return format(self.item(), spec) if spec else str(self)

    @property
    def outline(self) -> str:
        """How an error names the tensor, without waiting for its values."""
        return f"<Tensor {self.dtype} {self.shape} on {self.device.info.spec}>"

    def _is_blank(self) -> bool:
        """Whether nothing has written to its memory yet."""
        return bool(self.size) and not (self.allocation.initialized or self.allocation.doubts)

    def _has_values(self) -> bool:
        return not (current_trace() or self._is_blank() or self.allocation.handle is None)

    @remembered
    def _view(self, index: Index) -> Self:
        return self.with_layout(self.layout.indexed(index))

    def _only_value(self) -> Array:
        if self.ndim:
            raise ShapeError(f"only a tensor of rank 0 is a number, not one of shape {self.shape}")
        return self.numpy()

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


def tensor_maker(
    device: Device, layout: Layout, is_own: bool, is_scalar: bool = False
) -> Callable[[Allocation], Tensor]:
    """A quick way to make tensors of a checked layout, over the start of any buffer.

    `is_own` promises that none is borrowed.
    """
    state = {"device": device, "layout": layout, "_origin": 0, "_room": layout.bounds[1]}
    if is_scalar:
        state["_is_scalar"] = True
    if is_own:
        offset = layout.offset * layout.dtype.itemsize
        state["placement"] = _placement(device, layout, offset, is_scalar)
    new = object.__new__

    def make(allocation: Allocation) -> Tensor:
        tensor = new(Tensor)
        tensor.__dict__ = state.copy()
        tensor.allocation = allocation
        return tensor

    return make


def _selects(index: Any) -> bool:
    """Whether an index has a mask, or integers along an axis, and so gives no view."""
    for x in index if isinstance(index, tuple) else (index,):
        if type(x) is not slice and type(x) is not int and x is not None and x is not ...:
            has_axes = isinstance(x, Sequence) or bool(getattr(x, "ndim", 0))
            if has_axes or isinstance(x, bool) or getattr(x, "dtype", None) == np.dtype(bool):
                return True
    return False


def _placement(device: Device, layout: Layout, offset: int, is_scalar: bool) -> str:
    shape = "scalar" if is_scalar else layout.shape
    return f"{id(device)} {layout.dtype.num} {shape} {layout.element_strides} {offset}"
