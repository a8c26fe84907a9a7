"""Devices whose memory is the host's."""

import ctypes
import os
import sys
from typing import Any

import numpy as np

from hal.base import ArgumentError, Array, dlpack
from hal.base.control_groups import memory_limits
from hal.core.device import Device
from hal.core.layout import Layout
from hal.core.tensor import DLPACK_HOST, Tensor

_ALIGNMENT = 64  # A cache line, and the widest vector.
_LARGE_BYTES = 16 << 20  # Filling so many takes longer than asking the system for its limits.


def host_memory() -> int:
    """This machine's memory in bytes, or the container's limit if that is less."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX begins with its size.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(limit for limit, _ in memory_limits())])


def host_buffer(nbytes: int) -> Array:
    """Aligned bytes. A container would promise more than it has, and then kill the process."""
    for limit, used in memory_limits() if nbytes >= _LARGE_BYTES else ():
        if used + nbytes > limit:
            raise MemoryError(f"the container allows {limit:,} bytes, and {used:,} are in use")
    memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + nbytes]


class HostDevice(Device):
    """A device whose native buffers are NumPy arrays of bytes, and whose kernels block."""

    dlpack_device = DLPACK_HOST
    _launches_block = True

    def allocate(self, nbytes: int) -> Array:
        return host_buffer(nbytes)

    def free(self, handle: Array) -> None:
        """NumPy frees the buffer with its last reference."""

    def write(self, handle: Array, offset: int, data: Array) -> None:
        handle[offset : offset + data.size] = data

    def read(self, handle: Array, offset: int, into: Array) -> None:
        into[:] = handle[offset : offset + into.size]

    def synchronize(self) -> None:
        """Work has finished when its launch returns."""

    def address(self, handle: Array) -> int:
        return int(handle.ctypes.data)

    def host_bytes(self, handle: Array) -> Array:
        return handle

    def adopt(self, array: Array) -> Tensor:
        return self._share(array).freeze()

    def from_dlpack(self, source: Any) -> Tensor:
        try:
            array = dlpack.imported(source)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"{self.info.spec} cannot share the memory of this {type(source).__name__}: {error}"
            ) from error
        tensor = self._share(array)
        tensor.allocation.writable = array.flags.writeable
        return tensor

    def to_dlpack(self, tensor: Tensor, **options: Any) -> Any:
        capsule = dlpack.exported(self.view(tensor), **options)
        if options.get("copy"):
            if tensor.size:
                tensor.allocation.begin_read()
        elif tensor.allocation.writable:
            tensor.allocation.begin_write()
        return capsule

    def view(self, tensor: Tensor) -> Array:
        """The tensor's own memory as an array, which holds that memory."""
        start, end = tensor.bounds
        memory = _Memory(
            owner=tensor.allocation,
            address=tensor.allocation.address + start,
            nbytes=end - start,
            writable=tensor.allocation.writable,
        )
        return tensor.layout.view_of(np.asarray(memory), -tensor.layout.bounds[0])

    def _share(self, array: Array) -> Tensor:
        if not array.flags.aligned:
            raise ArgumentError("an unaligned array cannot be shared; copy with device.tensor()")
        if array.ndim == 1 and array.flags.c_contiguous:  # As all constants are. It is quicker.
            block = self.borrow_block(array.view(np.uint8), array.nbytes)
            return Tensor(block, Layout.dense(array.shape, array.dtype))
        layout = Layout.of_foreign(array.shape, array.dtype, array.strides)
        start, nbytes = self.address(array) - layout.offset * array.itemsize, layout.bounds[1]
        memory = np.asarray(_Memory(array, start, nbytes, array.flags.writeable))
        return Tensor(self.borrow_block(memory, nbytes), layout)


class _Memory:
    """Bytes at an address. An array made from this keeps `owner` alive."""

    def __init__(self, owner: object, address: int, nbytes: int, writable: bool) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (address, not writable),
        }
