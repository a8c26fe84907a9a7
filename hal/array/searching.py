"""Sorting and searching. Where a result's size follows from values, the host waits for it."""

from collections import namedtuple
from typing import Any

import numpy as np

from hal.array.creation import arange, asarray, empty, zeros
from hal.array.elementwise import isnan, where
from hal.array.manipulation import astype, concat, take
from hal.array.operands import checked, trace
from hal.array.reductions import cumulative_sum
from hal.base import ArgumentError, ShapeError
from hal.core import Tensor
from hal.core.arithmetic import Axes
from hal.ops.gathers import take_along
from hal.ops.movement import Gather
from hal.ops.selection import places_of, sorted_places
from hal.symbolic.integers import as_axis
from hal.tracer.jit import eager

_All = namedtuple("_All", "values indices inverse_indices counts")
_Counts = namedtuple("_Counts", "values counts")
_Inverse = namedtuple("_Inverse", "values inverse_indices")


@eager
def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The order is always stable, and NaN is larger than any number."""
    axis = as_axis(axis, checked(x).ndim)
    return trace().compose(lambda x: sorted_places(x, axis, x.shape[axis], descending), x)


@eager
def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    order, axis = argsort(x, axis=axis, descending=descending), as_axis(axis, x.ndim)
    return trace().compose(lambda x, order: take_along(x, order, axis), x, order)


def searchsorted(
    x1: Tensor, x2: Tensor | float, /, *, side: str = "left", sorter: Tensor | None = None
) -> Tensor:
    if checked(x1).ndim != 1 or side not in ("left", "right"):
        raise ArgumentError('searchsorted searches a vector, from the side "left" or "right"')
    if not isinstance(x2, Tensor):
        x2 = asarray(x2, dtype=np.result_type(x1.dtype, x2), device=x1.device)
    return _bisected(x1 if sorter is None else take(x1, sorter), x2, is_right=side == "right")


def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return astype(x, bool, copy=False).sum(axis, keepdims=keepdims)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    if not checked(x).ndim:
        raise ShapeError("nonzero takes a tensor with an axis at least")
    ranks = cumulative_sum(mask := astype(x, bool, copy=False).reshape(x.size))
    if not (count := int(ranks[-1]) if x.size else 0):
        return tuple(empty(0, dtype=np.int64, device=x.device) for _ in x.shape)
    places, coordinates = _places(mask, ranks, zeros(count, dtype=np.int64, device=x.device)), []
    for extent in x.shape[:0:-1]:
        coordinates.append(places % extent)
        places = places // extent
    return places, *coordinates[::-1]


def unique_all(x: Tensor, /) -> Any:
    """The `values` in order, where each is first, each element's place among them, and `counts`.

    No NaN equals another.
    """
    ordered = take(flat := checked(x).reshape(x.size), order := argsort(flat))
    numbers = arange(x.size, device=x.device)
    is_first = concat([numbers[:1] == 0, ordered[1:] != ordered[:-1]])
    (starts,), inverse = nonzero(is_first), zeros(x.size, dtype=np.int64, device=x.device)
    inverse[order] = cumulative_sum(is_first) - 1
    counts = concat([starts[1:], numbers[-1:] + 1]) - starts
    return _All(take(ordered, starts), take(order, starts), inverse.reshape(x.shape), counts)


def unique_counts(x: Tensor, /) -> Any:
    return _Counts(*unique_all(x)[::3])


def unique_inverse(x: Tensor, /) -> Any:
    return _Inverse(*unique_all(x)[::2])


def unique_values(x: Tensor, /) -> Tensor:
    values: Tensor = unique_all(x).values
    return values


@eager
def _places(mask: Tensor, ranks: Tensor, blank: Tensor, /) -> Tensor:
    return trace().compose(places_of, mask, ranks, blank)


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
