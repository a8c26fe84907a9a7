"""Where the elements of a tensor lie in memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, Self, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hal.base import ArgumentError, Array, BoundsError, DType, ShapeError, as_dtype, cached_property
from hal.symbolic.extent import at_most
from hal.symbolic.integers import are_plain, as_axis, as_integer, as_integers, ceil_div

Shape: TypeAlias = tuple[int, ...]
_Subscript: TypeAlias = SupportsIndex | slice | EllipsisType | None
Index: TypeAlias = _Subscript | tuple[_Subscript, ...]

CHANNELS_LAST = (0, 2, 3, 1)
"""The memory order NHWC, for a tensor whose logical axes are NCHW."""

MAX_RANK = 64  # NumPy's.
_MAX_BROADCAST_RANK = 32  # NumPy's too.
_MAX_BYTES = 2**62


@dataclass(frozen=True)
class Layout:
    """A shape, a dtype and a map from indices to memory. Strides and offset count elements."""

    shape: Shape
    dtype: DType
    element_strides: tuple[int, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, np.dtype):
            object.__setattr__(self, "dtype", as_dtype(self.dtype))
        if len(self.shape) > MAX_RANK:
            raise ShapeError(f"a tensor has {MAX_RANK} axes at most, not {len(self.shape)}")

    @classmethod
    def dense(
        cls, shape: int | Sequence[int], dtype: DTypeLike, order: Sequence[int] | None = None
    ) -> Layout:
        """A layout without gaps. `order` lists the axes from slowest to fastest; C by default."""
        shape, dtype = as_integers(shape, "an extent", minimum=0), as_dtype(dtype)
        axes = range(len(shape)) if order is None else _as_permutation(order, len(shape))
        return (_plain_dense if are_plain(shape) else _dense)(shape, dtype, axes)

    @classmethod
    def like(cls, array: Array) -> Layout:
        """The dense layout that keeps an array's order of axes in memory."""
        order = None if array.flags.c_contiguous else _memory_order(array.shape, array.strides)
        return cls.dense(array.shape, array.dtype, order)

    @classmethod
    def of_foreign(cls, shape: Shape, dtype: DTypeLike, byte_strides: Sequence[int]) -> Layout:
        """Another library's array, with the offset counted from its lowest address."""
        dtype = as_dtype(dtype)
        layout = cls(tuple(shape), dtype, tuple(step // dtype.itemsize for step in byte_strides))
        return replace(layout, offset=-layout.bounds[0] // dtype.itemsize)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @cached_property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.element_strides)

    @cached_property
    def order(self) -> tuple[int, ...]:
        """The axes from slowest to fastest in memory."""
        return _memory_order(self.shape, self.element_strides)

    @property
    def image_order(self) -> tuple[int, ...] | None:
        """For an NCHW tensor, the order that a result should have to match: NHWC, or C order."""
        return CHANNELS_LAST if self.shape[1] > 1 and self.order[1] != 1 else None

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The half-open range of bytes that holds every element."""
        if not self.size:
            return (0, 0)
        reaches = [(extent - 1) * stride for extent, stride in self._long_axes]
        first = self.offset + sum(reach for reach in reaches if reach < 0)
        last = self.offset + sum(reach for reach in reaches if reach > 0)
        return (first * self.dtype.itemsize, (last + 1) * self.dtype.itemsize)

    @cached_property
    def may_repeat(self) -> bool:
        """Whether two indices may name one element, as in a broadcast."""
        reach = 0
        for extent, stride in sorted(self._long_axes, key=lambda axis: abs(axis[1])):
            if abs(stride) <= reach:
                return self.size > 0
            reach += (extent - 1) * abs(stride)
        return False

    @cached_property
    def is_dense(self) -> bool:
        """Whether the elements fill their bounds exactly, in whatever order."""
        start, end = self.bounds
        return end - start == self.nbytes and not self.may_repeat

    @cached_property
    def is_contiguous(self) -> bool:
        """Whether the layout is dense and in C order."""
        return not self.size or self._long_axes == Layout.dense(self.shape, self.dtype)._long_axes

    @property
    def _long_axes(self) -> list[tuple[int, int]]:
        """(extent, stride) of the axes whose stride matters."""
        return [axis for axis in zip(self.shape, self.element_strides, strict=True) if axis[0] > 1]

    def view_of(self, memory: Array, origin: int = 0) -> Array:
        """This layout as a NumPy view of `memory`, bytes in which element 0 lies at `origin`."""
        if not self.size:
            return np.empty(self.shape, self.dtype)
        start = origin + self.offset * self.dtype.itemsize
        return np.ndarray(self.shape, self.dtype, memory, start, self.byte_strides)

    def transposed(self, axes: Sequence[int]) -> Layout:
        axes = _as_permutation(axes, self.ndim)
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in axes),
            element_strides=tuple(self.element_strides[axis] for axis in axes),
        )

    def broadcast(self, shape: Shape) -> Layout:
        if are_same(shape, self.shape):
            return self
        if not are_same(broadcast_shapes(self.shape, shape), shape):
            raise ShapeError(f"shape {self.shape} cannot be broadcast to {shape}")
        added = len(shape) - self.ndim
        strides = [
            0 if extent == 1 else stride
            for extent, stride in zip(self.shape, self.element_strides, strict=True)
        ]
        return replace(self, shape=shape, element_strides=(*[0] * added, *strides))

    def indexed(self, index: Index) -> Layout:
        """The result of NumPy's basic indexing."""
        axes = iter(zip(self.shape, self.element_strides, strict=True))
        shape, strides, offset = [], [], self.offset
        for subscript in _spell_out(index, self.ndim):
            extent, stride = (1, 0) if subscript is None else next(axes)
            if subscript is None or isinstance(subscript, slice):
                start, step, count = _sliced(extent, subscript or slice(None))
                shape.append(count)
                strides.append(stride * (step if count > 1 else 1))
                offset += stride * start
            elif -extent <= (position := as_integer(subscript, "an index")) < extent:
                offset += stride * (position + extent if position < 0 else position)
            else:
                raise BoundsError(f"index {position} is out of range for an axis of {extent}")
        return Layout(tuple(shape), self.dtype, tuple(strides), offset)

    def reshaped(self, shape: Sequence[int]) -> Layout | None:
        """The same elements in C order under a new shape, or None if that takes a copy."""
        target = Layout.dense(_resolve_shape(shape, self.shape), self.dtype)
        if not self.size:
            return target
        # Walk both shapes from the back. `room` counts the evenly spaced elements at hand.
        sources, strides = self._long_axes, []
        room, stride = 1, 1
        for extent in reversed(target.shape):
            if room == 1 and extent > 1:
                room, stride = sources.pop()
            while room % extent:
                source_extent, source_stride = sources.pop()
                if source_stride != room * stride:
                    return None
                room *= source_extent
            strides.append(stride)
            room, stride = room // extent, stride * extent
        return Layout(target.shape, self.dtype, tuple(reversed(strides)), self.offset)


class Strided:
    """What tensors and a graph's symbols share: a layout, and views that change only it."""

    layout: Layout

    def with_layout(self, layout: Layout) -> Self:
        """The same memory under another layout."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def ndim(self) -> int:
        return self.layout.ndim

    @property
    def size(self) -> int:
        return self.layout.size

    def transpose(self, *axes: int | Sequence[int]) -> Self:
        """A view with the axes permuted; reversed if none are given."""
        if all(axis is None for axis in axes):  # np.transpose passes None.
            axes = ()
        order = spread(axes, "an axis") or range(self.ndim)[::-1]
        return self.with_layout(self.layout.transposed(order))

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        """A view, by NumPy's broadcasting rule. One that repeats elements cannot be written."""
        return self.with_layout(self.layout.broadcast(as_integers(shape, "an extent", minimum=0)))

    def __getitem__(self, index: Index) -> Self:
        """A view, by NumPy's basic indexing: integers, slices, `None` and `...`."""
        return self.with_layout(self.layout.indexed(index))

    def along(self, axis: int, subscript: Any) -> Self:
        """The tensor with a subscript at one axis, which is counted from the front."""
        return self[(*[slice(None)] * axis, subscript)]


def _dense(shape: Shape, dtype: DType, order: Sequence[int]) -> Layout:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    if not at_most(stride * dtype.itemsize, _MAX_BYTES):
        raise ShapeError(f"a {dtype} tensor of shape {shape} is too large to address")
    return Layout(shape, dtype, tuple(strides))


_plain_dense = functools.lru_cache(maxsize=256)(_dense)


def spread(arguments: Sequence[int | Sequence[int]], name: str) -> tuple[int, ...]:
    """The integers of `f(1, 2)` or of `f((1, 2))`."""
    return as_integers(arguments[0] if len(arguments) == 1 else arguments, name)


def are_same(a: Shape, b: Shape) -> bool:
    """Ranks and extents of 1 are compared first, which spares symbolic extents a guard."""
    if len(a) != len(b):
        return False
    pairs = sorted(zip(a, b, strict=True), key=lambda pair: 1 not in map(_plain, pair))
    return all(ours == theirs for ours, theirs in pairs)


def _plain(extent: int) -> int | None:
    return extent if type(extent) is int else None


def broadcast_shapes(*shapes: Shape) -> Shape:
    if (rank := max(map(len, shapes), default=0)) > _MAX_BROADCAST_RANK:
        raise ShapeError(f"cannot broadcast so many axes: the limit is {_MAX_BROADCAST_RANK}")
    whole = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, start=rank - len(shape)):
            if whole[axis] == 1:
                whole[axis] = extent
            elif extent not in (1, whole[axis]):
                listed = " and ".join(map(str, shapes))
                raise ShapeError(f"shapes {listed} cannot be broadcast together")
    return tuple(whole)


def _sliced(extent: int, part: slice) -> tuple[int, int, int]:
    """The start, the step and the count of `range(extent)[part]`, for extents of either kind."""
    if not (step := 1 if part.step is None else as_integer(part.step, "a slice's step")):
        raise ArgumentError(f"cannot index with {part}: a slice's step cannot be zero")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(bound: object, default: int) -> int:
        if bound is None:
            return default
        index = as_integer(bound, "a slice's bound")
        return max(low, index + extent) if index < 0 else min(index, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clamped(part.start, first), clamped(part.stop, last)
    return start, step, max(0, ceil_div(stop - start, step))


def _memory_order(shape: Shape, strides: Sequence[int]) -> tuple[int, ...]:
    # An axis of one element, or a repeated one, says nothing about order and keeps its place.
    telling = [axis for axis, extent in enumerate(shape) if extent > 1 and strides[axis]]
    by_stride = iter(sorted(telling, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in telling else axis for axis in range(len(shape)))


def _as_permutation(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    permutation = tuple(as_axis(axis, rank) for axis in as_integers(axes, "an axis"))
    if sorted(permutation) != list(range(rank)):
        raise ArgumentError(f"{axes} does not list each of {rank} axes once")
    return permutation


def _spell_out(index: Index, rank: int) -> list[SupportsIndex | slice | None]:
    """`index` with a subscript for every axis."""
    subscripts = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(subscript, bool) for subscript in subscripts):
        raise ArgumentError("True and False are masks, and a mask gives no view")
    given = [subscript for subscript in subscripts if not isinstance(subscript, EllipsisType)]
    ellipses = [place for place, subscript in enumerate(subscripts) if subscript is ...]
    missing = rank - sum(subscript is not None for subscript in given)
    if missing < 0 or len(ellipses) > 1:
        raise BoundsError(f"index {index} has too many parts for a tensor of rank {rank}")
    place = ellipses[0] if ellipses else len(given)
    return [*given[:place], *[slice(None)] * missing, *given[place:]]


def _resolve_shape(wanted: Sequence[int], current: Shape) -> Shape:
    """`wanted`, with a -1 replaced by what is left of the elements."""
    size, known = math.prod(current), math.prod(extent for extent in wanted if extent != -1)
    shape = tuple(size // known if extent == -1 and known else extent for extent in wanted)
    if math.prod(shape) != size or any(n < 0 for n in shape) or list(wanted).count(-1) > 1:
        raise ShapeError(f"shape {current} cannot be reshaped to {tuple(wanted)}")
    return shape


def cache_layout(shape: Shape, dtype: DType, axis: int) -> Layout:
    """The layout of a tensor that grows along `axis` by gaining elements at its end."""
    return Layout.dense(shape, dtype, [axis, *(k for k in range(len(shape)) if k != axis)])
