"""Operators that copy elements to new places."""

import itertools
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np

from hal.base import Array, DTypeError, ShapeError
from hal.core import Body, Case, Layout, Operator
from hal.ops.checks import body_from, require_dtype
from hal.symbolic.extent import at_most
from hal.symbolic.integers import as_axis

T = TypeVar("T")
Sides: TypeAlias = Sequence[tuple[int, int]]
"""(before, after) for each axis."""

_MOST_PARTS = 16  # A GPU limits the bytes of a kernel's arguments.


@dataclass(frozen=True, kw_only=True)
class Concat(Operator):
    name, is_exact = "concat", True
    axis: int

    def infer(self, first: Layout, *others: Layout) -> Layout:
        require_dtype(self.name, first, *others)
        axis, shapes = as_axis(self.axis, first.ndim), [x.shape for x in (first, *others)]
        outside = [(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes]
        if any(one != outside[0] for one in outside):
            raise ShapeError(f"shapes {shapes} differ outside axis {axis}")
        shape = (*first.shape[:axis], sum(s[axis] for s in shapes), *first.shape[axis + 1 :])
        return Layout.dense(shape, first.dtype, first.order)

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def portable(self, *parts: Layout) -> Body:
        names = tuple(f"part{number}" for number in range(len(parts)))
        each = " ".join(f"TRY({name})" for name in names)
        body = body_from("concat", *names, constants={"axis": as_axis(self.axis, parts[0].ndim)})
        return replace(body, source=f"#define EACH_PART {each}\n{body.source}")

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("three parts", cls(axis=1), [(2, 3, 7), (2, 5, 7), (2, 2, 7)])
        parts = [(2, 3, 7), (2, 3, 0), (2, 3, 1)]
        yield Case("an empty part", cls(axis=-1), parts, dtypes=["float32"])


@dataclass(frozen=True, kw_only=True)
class Gather(Operator):
    """`np.take`, where an index out of range reads 0."""

    name, is_exact = "gather", True
    axis: int = 0

    def infer(self, x: Layout, indices: Layout) -> Layout:
        if indices.dtype.kind != "i":
            raise DTypeError(f"gather takes signed integers as indices, not {indices.dtype}")
        axis = as_axis(self.axis, x.ndim)
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return Layout.dense(shape, x.dtype, x.order if indices.ndim == 1 else None)

    def reference(self, x: Array, indices: Array) -> Array:
        axis, extent = as_axis(self.axis, x.ndim), x.shape[self.axis]
        with_zeros = np.pad(x, [(0, int(each == axis)) for each in range(x.ndim)])
        wide = indices.astype(np.int64)
        inside = (-extent <= wide) & (wide < extent)
        return np.asarray(np.take(with_zeros, np.where(inside, wide % extent, extent), axis))

    def portable(self, x: Layout, indices: Layout) -> Body:
        return body_from("gather", "x", "indices", constants={"axis": as_axis(self.axis, x.ndim)})

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("plain", cls(axis=1), [(2, 7, 5), np.array([[0, 6, 3], [3, -1, -7]])])
        yield Case("out of range", cls(axis=1), [(2, 7, 5), np.array([[7, -8], [2**40, 1]])])


@dataclass(frozen=True, kw_only=True)
class Pad(Operator):
    """Surrounds `x` with a value. A negative amount crops."""

    name, is_exact = "pad", True
    padding: tuple[tuple[int, int], ...]
    """(before, after) for each axis."""

    def infer(self, x: Layout, value: Layout) -> Layout:
        require_dtype(self.name, x, value)
        if not _are_pairs(self.padding, x.ndim) or value.ndim:
            raise ShapeError(f"pad takes a pair for each axis of {x.shape}, and a scalar value")
        shape = [extent + sum(sides) for extent, sides in zip(x.shape, self.padding, strict=True)]
        amounts = list(itertools.chain(*self.padding))
        if not all(at_most(k * n, 2**31 - 1) for k in (1, -1) for n in amounts):
            raise ShapeError(f"padding must be below 2^31, not {self.padding}")
        return Layout.dense(shape, x.dtype, x.order)

    def reference(self, x: Array, value: Array) -> Array:
        result = np.full(self.infer(Layout.like(x), Layout.like(value)).shape, value)
        opposite = [(-before, -after) for before, after in self.padding]
        result[kept(result.shape, opposite)] = x[kept(x.shape, self.padding)]
        return result

    def portable(self, x: Layout, value: Layout) -> Body:
        return body_from("pad", "x", "value", scalars={"before": tuple(n for n, _ in self.padding)})

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("padding that differs by side", cls(padding=((1, 0), (2, 3))), [(3, 5), ()])
        yield Case("cropping", cls(padding=((1, -1), (-2, 3))), [(3, 5), ()])
        yield Case("no elements", cls(padding=((1, 2), (0, 1))), [(0, 5), ()])


@dataclass(frozen=True, kw_only=True)
class Iota(Operator):
    """`start + i * step` for each `i` below `count`, as int64."""

    name, is_exact = "hal_iota", True
    count: int
    start: int = 0
    step: int = 1
    extent: int = 0
    """If given, the numbers become indices of so long an axis: divided, and then clamped."""
    divisor: int = 1
    period: int = 0
    """If given, the numbers are first taken modulo this, and any beyond the axis run back."""

    def infer(self) -> Layout:
        return Layout.dense([self.count], np.int64)

    def reference(self) -> Array:
        numbers = self.start + self.step * np.arange(self.count, dtype=np.int64)
        if self.period:
            numbers = np.where(numbers % self.period < self.extent, numbers, -numbers) % self.period
        return np.clip(numbers // self.divisor, 0, self.extent - 1) if self.extent else numbers

    def portable(self) -> Body:
        scalars = {name: value for name, value in vars(self).items() if name != "count"}
        return body_from("iota", index=("i",), scalars=scalars)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("plain", cls(count=37, start=2**40, step=-3), [])
        yield Case("clamped", cls(count=37, start=-9, step=2, extent=11, divisor=5), [])
        yield Case("reflected", cls(count=37, start=-13, extent=5, period=8), [])


def joined(parts: Sequence[T], axis: int, apply: Callable[..., T]) -> T:
    """Concatenate any number of parts, a few at a time."""
    while len(parts) > 1:
        starts = range(0, len(parts), _MOST_PARTS)
        parts = [apply(Concat(axis=axis), *parts[k : k + _MOST_PARTS]) for k in starts]
    return parts[0]


def _are_pairs(padding: object, count: int) -> bool:
    pairs = padding if np.iterable(padding) else [None]
    return [len(x) if isinstance(x, Sized) else 0 for x in pairs] == [2] * count


def kept(shape: Sequence[int], padding: Sides) -> tuple[slice, ...]:
    """What is left once the negative amounts have cropped."""
    axes = zip(shape, padding, strict=True)
    return tuple(slice(max(-before, 0), max(n + after, 0)) for n, (before, after) in axes)
