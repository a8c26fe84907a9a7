"""The standard's reductions and products."""

import builtins
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from hal.array.creation import full
from hal.array.elementwise import sqrt, square
from hal.array.manipulation import concat, squeeze
from hal.array.operands import applied, as_floats, checked, converted, trace
from hal.base import ArgumentError, DType, ShapeError, as_dtype, compute_type, is_float
from hal.core import Tensor
from hal.core.arithmetic import Axes
from hal.kernels.user import reduced_axes
from hal.ops import reduction
from hal.ops.linear import Matmul
from hal.ops.scan import CumulativeProd, CumulativeSum
from hal.symbolic.integers import as_axis
from hal.tracer.jit import eager


@eager
def sum(
    x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """Integers are added in 64 bits, unless `dtype` says otherwise."""
    return _reduced(reduction.ReduceSum, converted(x, _total_type(x, dtype)), axis, keepdims)


@eager
def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    return _reduced(reduction.ReduceProd, converted(x, _total_type(x, dtype)), axis, keepdims)


@eager
def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduced(reduction.ReduceMean, as_floats(x), axis, keepdims)


@eager
def var(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    x = as_floats(x)
    wide = converted(x, compute_type([x.dtype]))
    deviations = wide - mean(wide, axis=axis, keepdims=True)
    squares = sum(square(deviations), axis=axis, keepdims=keepdims)
    count = math.prod(x.shape[k] for k in reduced_axes(axis, x.ndim))
    freedom = count - (int(correction) if float(correction).is_integer() else correction)
    return converted(squares / builtins.max(freedom, 0), x.dtype)


@eager
def std(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    x = as_floats(x)
    wide = converted(x, compute_type([x.dtype]))
    variance = var(wide, axis=axis, correction=correction, keepdims=keepdims)
    return converted(sqrt(variance), x.dtype)


@eager
def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduced(reduction.ReduceMax, _with_elements(x, axis), axis, keepdims)


@eager
def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduced(reduction.ReduceMin, _with_elements(x, axis), axis, keepdims)


@eager
def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduced(reduction.ReduceMax, converted(checked(x), np.dtype(bool)), axis, keepdims)


@eager
def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduced(reduction.ReduceMin, converted(checked(x), np.dtype(bool)), axis, keepdims)


@eager
def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The first of equal elements, and the first NaN if there is one."""
    return _searched(x, axis, keepdims, is_min=False)


@eager
def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return _searched(x, axis, keepdims, is_min=True)


def _cumulative(kind: type[CumulativeSum | CumulativeProd]) -> Callable[..., Tensor]:
    def scan(
        x: Tensor,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike | None = None,
        include_initial: bool = False,
    ) -> Tensor:
        if axis is None and checked(x).ndim != 1:
            raise ArgumentError(f"{scan.__name__} needs an axis for a tensor of rank {x.ndim}")
        x, axis = converted(x, _total_type(x, dtype)), as_axis(axis or 0, x.ndim)
        totals = trace().apply(kind(axis=axis), x)
        if not include_initial:
            return totals
        initial = full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), kind.identity, dtype=x.dtype)
        return concat([initial, totals], axis=axis)

    scan.__name__ = scan.__qualname__ = kind.name.removeprefix("hal_")
    return eager(scan)


cumulative_sum, cumulative_prod = _cumulative(CumulativeSum), _cumulative(CumulativeProd)


@eager
def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    return applied(Matmul(), checked(x1), checked(x2))


@eager
def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    ours, theirs = (checked(x).shape[as_axis(axis, x.ndim)] for x in (x1, x2))
    if ours != theirs or (axis >= 0 and x1.ndim != x2.ndim):
        raise ShapeError(f"shapes {x1.shape} and {x2.shape} do not line up along axis {axis}")
    return _reduced(reduction.ReduceSum, x1 * x2, axis, keepdims=False)


def _reduced(kind: type[reduction.Reduction], x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = reduced_axes(axis, x.ndim)
    y = trace().apply(kind(axes=axes), x)
    return y if keepdims else squeeze(y, axes)


def _searched(x: Tensor, axis: int | None, keepdims: bool, is_min: bool) -> Tensor:
    x = converted(x, np.dtype(np.uint8)) if checked(x).dtype == bool else x
    if axis is None:
        return _searched(x.reshape(x.size), 0, True, is_min).reshape((1,) * x.ndim * keepdims)
    places = trace().apply(reduction.ArgMax(axis=as_axis(axis, x.ndim), is_min=is_min), x)
    return places if keepdims else squeeze(places, axis)


def _total_type(x: Tensor, wanted: DTypeLike | None) -> DType:
    own = checked(x).dtype
    usual = own if is_float(own) else np.uint64 if own.kind == "u" else np.int64
    return as_dtype(usual if wanted is None else wanted)


def _with_elements(x: Tensor, axis: Axes) -> Tensor:
    if not math.prod(checked(x).shape[k] for k in reduced_axes(axis, checked(x).ndim)):
        raise ShapeError(f"shape {x.shape} has no element to choose along axis={axis}")
    return x
