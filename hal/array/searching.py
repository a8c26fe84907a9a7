"""Sorting and searching. Where a result's size follows from values, the host waits for it."""

from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from hal.array.creation import asarray, full_like, zeros
from hal.array.elementwise import isnan, where
from hal.array.manipulation import astype, concat, take
from hal.array.operands import checked, trace
from hal.base import ArgumentError, ShapeError
from hal.core import Tensor
from hal.core.arithmetic import Axes
from hal.ops.algebra import Expr
from hal.ops.movement import Gather
from hal.ops.selection import TruePlaces, ranks, run_lengths, running_totals, unraveled
from hal.ops.sorting import sorted_along
from hal.symbolic.integers import as_axis
from hal.symbolic.scalar import is_number
from hal.tracer.jit import eager
from hal.tracer.signature import Size

_All = namedtuple("_All", "values indices inverse_indices counts")
_Counts = namedtuple("_Counts", "values counts")
_Inverse = namedtuple("_Inverse", "values inverse_indices")


@eager
def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The order is always stable, and NaN is larger than any number."""
    return _sorted(x, axis, descends=descending)


@eager
def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """NaN is larger than any number, and 0.0 is larger than -0.0."""
    return _sorted(x, axis, descends=descending, gives_places=False)


def searchsorted(
    x1: Tensor, x2: Tensor | float, /, *, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    if checked(x1).ndim != 1 or side not in ("left", "right"):
        raise ArgumentError('searchsorted searches a vector, from the side "left" or "right"')
    if is_number(x2):
        x2 = asarray(x2, dtype=np.result_type(x1.dtype, x2), device=x1.device)
    ordered = x1 if sorter is None else take(x1, sorter).reshape(x1.shape)
    return _bisected(ordered, checked(x2), is_right=side == "right")


@eager
def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return astype(x, bool, copy=False).sum(axis, keepdims=keepdims)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    if not checked(x).ndim:
        raise ShapeError("nonzero takes a tensor with an axis at least")
    totals = _composed(running_totals, mask := astype(x, bool, copy=False))
    return _coordinates(mask, totals, Size(totals[-1, ...]))


def unique_all(x: Tensor, /) -> Any:
    """The `values` in order, where each is first, each element's place among them, and `counts`.

    No NaN equals another.
    """
    ordered = take(flat := checked(x).reshape(x.size), order := argsort(flat))
    (starts,) = nonzero(is_first := _begins_run(ordered))
    (values, counts), inverse = _runs(ordered, starts), _composed(ranks, is_first, order)
    return _All(values, take(order, starts), inverse.reshape(x.shape), counts)


def unique_counts(x: Tensor, /) -> Any:
    ordered = sort(checked(x).reshape(x.size))
    return _Counts(*_runs(ordered, *nonzero(_begins_run(ordered))))


def unique_inverse(x: Tensor, /) -> Any:
    return _Inverse(*unique_all(x)[::2])


def unique_values(x: Tensor, /) -> Tensor:
    values: Tensor = unique_counts(x).values
    return values


def _sorted(x: Tensor, axis: int, **options: bool) -> Tensor:
    axis = as_axis(axis, checked(x).ndim)
    return trace().compose(lambda x: sorted_along(x, axis, x.shape[axis], **options), x)


@eager
def _composed(function: Callable[..., Expr], /, *operands: Tensor) -> Tensor:
    """A composition's result for its operands, each as a vector."""
    return trace().compose(function, *(x.reshape(x.size) for x in operands))


@eager
def _coordinates(mask: Tensor, totals: Tensor, count: int, /) -> tuple[Tensor, ...]:
    places = trace().apply(TruePlaces(count=count), mask.reshape(mask.size), totals)
    return tuple(unraveled(places, mask.shape))


@eager
def _begins_run(ordered: Tensor, /) -> Tensor:
    return concat([full_like(ordered[:1], True, dtype=bool), ordered[1:] != ordered[:-1]])


@eager
def _runs(ordered: Tensor, starts: Tensor, /) -> tuple[Tensor, Tensor]:
    """The value and the length of each run of equal elements."""
    lengths = trace().compose(lambda starts: run_lengths(starts, ordered.size), starts)
    return trace().apply(Gather(), ordered, starts), lengths


@eager
def _bisected(ordered: Tensor, x: Tensor, /, *, is_right: bool) -> Tensor:
    """How many of `ordered` precede each of `x`, found a bit at a time from the highest."""
    count, step = zeros(x.shape, dtype=np.int64), 1
    while 2 * step <= ordered.size:
        step *= 2
    while step and ordered.size:
        probe = trace().apply(Gather(), ordered, count + (step - 1))
        precedes = (probe <= x) | isnan(x) if is_right else ~((probe >= x) | isnan(probe))
        count, step = (
            where(precedes & (count + step <= ordered.size), count + step, count),
            step // 2,
        )
    return count
