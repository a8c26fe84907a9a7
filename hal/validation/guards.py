"""Tensors inside guard bands, which show what a kernel wrote and what it did not."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from hal.base import Array, DType
from hal.core import Device, Layout, Shape, Tensor
from hal.symbolic.integers import ceil_div

# As floats, the first is NaN, so a stray read spreads. The second is huge, but unlike any result.
_AROUND_INPUTS, _POISON = 0xFF, 0xFB
_GUARD_STEP_BYTES = 1024

Placement: TypeAlias = Literal["odd", "aligned", "first"]
"""At an offset that suits the dtype and nothing wider, at one that suits any vector, or at 0."""


def _channels_last(shape: Shape, dtype: DType) -> Layout:
    axes = list(range(len(shape)))
    return Layout.dense(shape, dtype, axes[:1] + axes[2:] + axes[1:2])


def _gapped(shape: Shape, dtype: DType) -> Layout:
    roomy = Layout.dense([2 * extent + 1 for extent in shape], dtype)
    return roomy.indexed((slice(1, None, 2),) * len(shape))


ARRANGEMENTS: Mapping[str, Callable[[Shape, DType], Layout]] = {
    "dense": Layout.dense,
    "channels-last": _channels_last,
    "gapped": _gapped,
    "reversed": lambda shape, dtype: Layout.dense(shape, dtype).indexed(
        (slice(None, None, -1),) * len(shape)
    ),
    "transposed": lambda shape, dtype: Layout.dense(shape, dtype, range(len(shape))[::-1]),
}


class Guarded:
    """A tensor, and a host copy of what its whole buffer should hold.

    Transfers always start at byte 0, so that a fault in them is not taken for a kernel's.
    """

    initial: Array | None = None
    """What an output holds before a run, in place of poison."""

    def __init__(self, device: Device, layout: Layout, placement: Placement) -> None:
        # A kernel that ignores strides then still stays inside the buffer.
        size = layout.bounds[1]
        guard = ceil_div(size + 1, _GUARD_STEP_BYTES) * _GUARD_STEP_BYTES
        starts = {"odd": guard + layout.dtype.itemsize, "aligned": guard, "first": 0}
        self._start = starts[placement]
        self._block = device.new_block(self._start + size + guard)
        self._written = np.empty(self._block.size, np.uint8)
        self.tensor = Tensor(self._block.view(self._start, size), layout)

    def fill(self, array: Array | None = None) -> None:
        """Write an input's elements, or else poison an output."""
        self._written[:] = _POISON if array is None else _AROUND_INPUTS
        if array is not None:
            self.tensor.layout.view_of(self._written, self._start)[...] = array
        self._block.allocation.synchronize()
        self.tensor.device.write(self._block.mutable_data(), 0, self._written)

    def inspect(self) -> tuple[Array, Array, int]:
        """The elements, which of them changed since `fill`, and how many other bytes did."""
        memory, layout = np.empty_like(self._written), self.tensor.layout
        self._block.allocation.synchronize()
        self.tensor.device.read(self._block.data(), 0, memory)
        changes = memory ^ self._written
        bits = replace(layout, dtype=np.dtype(f"u{layout.dtype.itemsize}"))
        inside = bits.view_of(changes, self._start)
        changed = np.asarray(inside != 0)
        inside[...] = 0
        return layout.view_of(memory, self._start).copy(), changed, int(np.count_nonzero(changes))
