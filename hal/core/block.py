"""Reference-counted spans of device memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hal.base import BoundsError, Lock, StateError
from hal.core.pool import Allocation
from hal.symbolic.integers import as_integer

if TYPE_CHECKING:
    from hal.core.device import Device

_counting = Lock()


class Block:
    """A span of a device's buffer, from `Device.new_block`.

    The count starts at 1, and any use of the block raises once it reaches 0. Views, tensors,
    kernels, exports and queued work hold the memory apart from that count; it returns to the pool
    when all are gone. A block that is simply forgotten is released by the garbage collector.
    Counting is thread-safe.
    """

    def __init__(self, allocation: Allocation, offset: int, size: int) -> None:
        self._allocation: Allocation | None = allocation
        self._offset, self._size = offset, size
        self._count = 1

    @property
    def allocation(self) -> Allocation:
        """The whole buffer. Whoever keeps this keeps the memory."""
        if (allocation := self._allocation) is None:
            raise StateError("this block has been released: its reference count reached 0")
        return allocation

    @property
    def device(self) -> Device:
        return self.allocation.device

    @property
    def size(self) -> int:
        """The length of the span, in bytes."""
        _ = self.allocation
        return self._size

    @property
    def offset(self) -> int:
        """Where the span starts in the native buffer, in bytes."""
        _ = self.allocation
        return self._offset

    @property
    def ref_count(self) -> int:
        return self._count

    @property
    def initialized(self) -> bool:
        """Whether anything has written to this buffer, through any view."""
        return self.allocation.initialized or bool(self.allocation.doubts)

    def retain(self) -> int:
        """Add one to the count, and return it."""
        return self._add_to_count(1)

    def release(self) -> int:
        """Take one from the count, and return it."""
        return self._add_to_count(-1)

    def view(self, offset: int, size: int) -> Block:
        """A part of this span with a count of its own."""
        offset, size = as_integer(offset, "offset"), as_integer(size, "size", minimum=0)
        if not 0 <= offset <= self.size - size:
            raise BoundsError(
                f"a view of {size} bytes at offset {offset} leaves the block's {self.size} bytes"
            )
        return Block(self.allocation, self._offset + offset, size)

    def data(self) -> Any:
        """The native buffer, for reading from `offset`. Valid while the memory is held."""
        allocation = self.allocation
        allocation.begin_read()
        return allocation.handle

    def mutable_data(self) -> Any:
        """The native buffer, for writing from `offset`. Marks the block initialized."""
        allocation = self.allocation
        allocation.begin_write()
        return allocation.handle

    def _add_to_count(self, change: int) -> int:
        with _counting:
            _ = self.allocation
            self._count += change
            if not self._count:
                self._allocation = None
            return self._count

    def __repr__(self) -> str:
        if self._allocation is None:
            return "<Block, released>"
        return f"<Block of {self._size} bytes on {self.device.info.spec}>"
