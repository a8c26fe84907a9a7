"""ONNX operators that read a tensor at places that other tensors give."""

import math
from collections.abc import Sequence
from operator import le

import numpy as np

from hal.base import ModelError, ShapeError
from hal.core import Shape
from hal.ops.algebra import Expr, total, where
from hal.ops.checks import require_dtype, require_shape
from hal.ops.composition import Axis, OnnxNode, rule
from hal.runtime.within import Within
from hal.symbolic.expression import is_concrete
from hal.symbolic.extent import at_most
from hal.symbolic.integers import as_axis, as_integer


def check_indices(indices: Expr, shape: Shape, axis: int, *, wraps: bool = True) -> None:
    """Require indices to lie within an axis. With `wraps` they may count from its end."""
    low, end, symbol = -shape[axis] * wraps, shape[axis], indices.symbol
    # A slice of a constant whose length is symbolic passes if the whole constant does.
    is_fixed = is_concrete(indices.layout)
    known, fits = (symbol.value, at_most) if is_fixed else (symbol.storage.contents, le)
    indices.graph.reserve(0 if known is None else known.size)
    ends = () if known is None or not known.size else (int(known.min()), int(known.max()))
    if not (ends and fits(low, ends[0]) and fits(ends[1], end - 1)):
        complaint = "index {} is out of range for axis {} of {}"
        indices.graph.check(symbol, Within(low, end, complaint, (axis, shape)))


def checked(indices: Expr, shape: Shape, axis: int, *, wraps: bool = True) -> Expr:
    """Indices as int64, counted from the front. With `wraps`, negative ones are allowed."""
    require_dtype("indexing", indices, kinds="i")
    check_indices(indices, shape, axis, wraps=wraps)
    indices = indices.astype(np.int64)
    return where(indices < 0, indices + shape[axis], indices) if wraps else indices


def checked_along(indices: Expr, shape: Shape, axis: int) -> Expr:
    """As `checked`, for indices along one axis that reach no further along the others."""
    others = (k for k in range(len(shape)) if k != axis)
    if indices.ndim != len(shape) or any(indices.shape[k] > shape[k] for k in others):
        raise ShapeError(f"indices of shape {indices.shape} do not fit {shape}")
    return checked(indices, shape, axis)


def check_lengths(lengths: Expr, count: int, longest: int) -> None:
    """Require a length of at most `longest` for each of `count` sequences."""
    require_dtype("a sequence's length", lengths, kinds="i")
    require_shape("it", "lengths", lengths, (count,))
    complaint = "a length of {} does not fit sequences of {}"
    lengths.graph.check(lengths.symbol, Within(0, longest + 1, complaint, (longest,)))


def raveled(coordinates: Sequence[Expr], shape: Shape) -> Expr:
    """The places in C order of coordinates that broadcast together."""
    return total(x * math.prod(shape[k + 1 :]) for k, x in enumerate(coordinates))


def grid(beside: Expr, shape: Shape, after: int = 0) -> list[Expr]:
    """The coordinates along each axis, as NumPy's `ogrid` has them."""
    return [beside.arange(n, len(shape) - 1 - k + after) for k, n in enumerate(shape)]


def take_along(x: Expr, indices: Expr, axis: int) -> Expr:
    """`np.take_along_axis`, for int64 indices that are counted from the front."""
    coordinates = grid(x, indices.shape)
    coordinates[axis] = indices
    return x.reshape(x.size).take(raveled(coordinates, x.shape))


def flat_indices(indices: Expr, shape: Shape, batch_rank: int = 0) -> Expr:
    """The last axis holds coordinates in `shape`, after those of a batch that the two share."""
    fits = 0 <= batch_rank < indices.ndim and batch_rank + indices.shape[-1] <= len(shape)
    if not fits or indices.shape[:batch_rank] != shape[:batch_rank]:
        raise ShapeError(f"indices of shape {indices.shape} do not fit {shape}")
    coordinates = grid(indices, shape[:batch_rank], indices.ndim - 1 - batch_rank)
    coordinates += [
        checked(indices[..., k], shape, batch_rank + k) for k in range(indices.shape[-1])
    ]
    flat = raveled(coordinates or [indices.like(0, np.int64)], shape[: len(coordinates)])
    return flat.broadcast_to(indices.shape[:-1])


@rule("Gather")
def _gather(x: Expr, indices: Expr, *, axis: Axis = 0) -> Expr:
    """An index out of range raises `BoundsError`."""
    check_indices(indices, x.shape, axis)
    if not indices.ndim and indices.symbol.value is not None:
        return x.along(axis, indices.symbol.value.item())
    return x.take(indices, axis)


@rule("GatherElements")
def _gather_elements(x: Expr, indices: Expr, *, axis: Axis = 0) -> Expr:
    """An index out of range raises `BoundsError`."""
    return take_along(x, checked_along(indices, x.shape, axis), axis)


@rule("GatherND")
def _gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    """An index out of range raises `BoundsError`."""
    flat, depth = flat_indices(indices, x.shape, batch_dims), batch_dims + indices.shape[-1]
    return x.reshape(math.prod(x.shape[:depth]), *x.shape[depth:]).take(flat)


@rule("ReverseSequence")
def _reverse_sequence(x: Expr, lengths: Expr, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2:
        raise ModelError(f"the batch and the time must be the first two axes of {x.shape}")
    check_lengths(lengths, x.shape[batch_axis], x.shape[time_axis])
    places, ends = grid(x, x.shape[:2]), lengths.astype(np.int64).along(time_axis, None)
    places[time_axis] = where((steps := places[time_axis]) < ends, ends - 1 - steps, steps)
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]).take(raveled(places, x.shape[:2]))


@rule("OneHot")
def _one_hot(node: OnnxNode, indices: Expr, depth: Expr, values: Expr, *, axis: int = -1) -> Expr:
    if depth.size != 1 or values.shape != (2,):
        raise ShapeError(f"it takes one depth and two values, not {depth.shape} and {values.shape}")
    count = as_integer(depth.astype(np.int64).known_integer(), "depth", minimum=0)
    axis, indices = as_axis(axis, indices.ndim + 1), indices.astype(int)
    if node.opset >= 11:
        indices = where(indices < 0, indices + count, indices)
    classes = indices.arange(count, indices.ndim - axis)
    return where(indices.along(axis, None).equals(classes), values[1], values[0])
