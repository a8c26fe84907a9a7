"""Iteration spaces."""

from __future__ import annotations

import functools
import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hal.base import ArgumentError, cached_property
from hal.symbolic.integers import as_axis, as_integer, as_integers, ceil_div


class Axis(NamedTuple):
    """The half-open range [start, end), walked in steps. The last step may be partial."""

    start: int
    end: int
    step: int = 1

    @property
    def size(self) -> int:
        """The number of steps."""
        return ceil_div(self.end - self.start, self.step)

    def contains(self, other: Axis) -> bool:
        return (
            other.step == self.step
            and self.start <= other.start
            and other.end <= self.end
            and (other.start - self.start) % self.step == 0
            and ((other.end - self.start) % self.step == 0 or other.end == self.end)
        )


@dataclass(frozen=True, init=False, repr=False)
class Window:
    """An immutable iteration space: one (start, end, step) for each axis, the last fastest."""

    axes: tuple[Axis, ...]

    def __init__(self, *axes: Sequence[int]) -> None:
        object.__setattr__(self, "axes", tuple(map(_as_window_axis, axes)))

    @classmethod
    def over(cls, shape: Sequence[int], steps: Sequence[int] | None = None) -> Window:
        """The window that covers an array of this shape."""
        shape = as_integers(shape, "an extent")
        steps = as_integers(steps or [1] * len(shape), "a step")
        if len(steps) != len(shape):
            raise ArgumentError(f"the shape {shape} needs a step for each axis, not {steps}")
        return cls(*(Axis(0, extent, step) for extent, step in zip(shape, steps, strict=True)))

    @property
    def size(self) -> int:
        """The number of iterations."""
        return math.prod(axis.size for axis in self.axes)

    @property
    def slices(self) -> tuple[slice, ...]:
        """The index that selects the covered points of an array."""
        return tuple(slice(axis.start, axis.end) for axis in self.axes)

    @cached_property
    def packed(self) -> bytes:
        """The bytes of the `hal_window` that a compiled kernel takes."""
        numbers = [number for axis in self.axes for number in (*axis, axis.size)]
        return struct.pack(f"{len(numbers)}q", *numbers)

    def contains(self, sub: Window) -> bool:
        """Whether `sub` lies inside this window, with the same steps and on their grid."""
        if not isinstance(sub, Window):
            raise ArgumentError(f"expected a Window, not {sub!r}")
        return len(sub) == len(self) and all(map(Axis.contains, self.axes, sub.axes))

    def split(self, axis: int, parts: int) -> tuple[Window, ...]:
        """Balanced parts along one axis, cut on its grid. Too few steps give fewer parts."""
        axis = as_axis(axis, len(self))
        whole = self.axes[axis]
        parts = min(as_integer(parts, "parts", minimum=1), max(whole.size, 1))
        cuts = [whole.start + whole.size * part // parts * whole.step for part in range(parts)]
        return tuple(
            Window(*self.axes[:axis], Axis(start, end, whole.step), *self.axes[axis + 1 :])
            for start, end in itertools.pairwise([*cuts, whole.end])
        )

    def __len__(self) -> int:
        return len(self.axes)

    def __iter__(self) -> Iterator[Axis]:
        return iter(self.axes)

    def __getitem__(self, axis: int) -> Axis:
        return self.axes[as_axis(axis, len(self))]

    def __repr__(self) -> str:
        return f"Window({', '.join(str(tuple(axis)) for axis in self.axes)})"


@functools.lru_cache(maxsize=1024)
def unpacked(packed: bytes) -> Window:
    return Window(*(Axis(*numbers[:3]) for numbers in struct.iter_unpack("4q", packed)))


def _as_window_axis(numbers: Sequence[int]) -> Axis:
    if not isinstance(numbers, Axis):
        numbers = as_integers(numbers, "a window's bound")
        if len(numbers) not in (2, 3):
            raise ArgumentError(f"a window's axis is (start, end, step), not {numbers}")
        numbers = Axis(*numbers)
    if numbers.end < numbers.start or numbers.step < 1:
        raise ArgumentError(f"a window's axis needs start <= end and step >= 1: {tuple(numbers)}")
    return numbers
