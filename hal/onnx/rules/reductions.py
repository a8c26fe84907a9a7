"""ONNX operators that are a short formula around reductions."""

import math
from collections.abc import Callable

from hal.base import compute_type, finfo, is_float
from hal.graph import OnnxNode, OnnxRule
from hal.ops.algebra import Expr, where
from hal.ops.composition import Axis, Count, Integers, rule
from hal.ops.normalization import softmax_axes
from hal.ops.norms import norm, plain_norm, unit_of
from hal.ops.pooling import overhanging, pool_settings
from hal.ops.reduction import ArgMax, ReduceProd, ReduceSum


def _reducing(op_type: str, formula: Callable[..., Expr], note: str = "") -> OnnxRule:
    """`formula(x, *axes)` over the axes that a Reduce node names, in the dtype of its input."""

    def lower(node: OnnxNode, x: Expr, axes: Integers, *, keepdims: bool = True) -> Expr:
        default = () if node.attributes.get("noop_with_empty_axes") else tuple(range(x.ndim))
        axes = ReduceSum(axes=axes or default).reduced(x.ndim)
        y = formula(x, *axes).astype(x.dtype)
        return y if keepdims else y.without(*axes)

    lower.__doc__ = note
    return rule(op_type)(lower)


def _real(x: Expr) -> Expr:
    return x.wide if is_float(x.dtype) else x.astype(float)


def _mean(x: Expr, *axes: int) -> Expr:
    if is_float(x.dtype):
        return x.mean(*axes)
    # Quotients and remainders are summed apart, since the elements' own sum may wrap.
    wide = x.astype(compute_type([x.dtype]))
    count = wide.like(math.prod(x.shape[axis] for axis in axes))
    rest = (wide - (shares := wide / count) * count).sum(*axes)
    mean, rest = shares.sum(*axes) + rest / count, rest - rest / count * count
    is_above, is_below = (mean > 0) & (rest < 0), (mean < 0) & (rest > 0)
    return where(is_above, mean - 1, where(is_below, mean + 1, mean))


def _log_sum(x: Expr, *axes: int) -> Expr:
    unit = unit_of(x := _real(x), 1, *axes)
    return (x / unit).sum(*axes).log() + unit.log()


def _log_sum_exp(x: Expr, *axes: int) -> Expr:
    largest = (x := _real(x)).max(*axes)
    shift = where(abs(largest) < math.inf, largest, 0)
    return (x - shift).exp().sum(*axes).log() + shift


def _searching(op_type: str) -> OnnxRule:
    def lower(
        x: Expr, *, axis: Axis = 0, keepdims: bool = True, select_last_index: bool = False
    ) -> Expr:
        x = x.apply(ArgMax(axis=axis, prefers_last=select_last_index, is_min=op_type == "ArgMin"))
        return x if keepdims else x.without(axis)

    return rule(op_type)(lower)


_rules = [
    *map(_searching, ("ArgMax", "ArgMin")),
    rule("GlobalAveragePool")(lambda x: x.mean(*range(2, x.ndim))),
    rule("GlobalMaxPool")(lambda x: x.max(*range(2, x.ndim))),
    _reducing("ReduceSum", Expr.sum),
    _reducing("ReduceMax", Expr.max),
    _reducing("ReduceMin", Expr.min),
    _reducing("ReduceMean", _mean, "The mean of integers is exact, and then cut towards 0."),
    _reducing("ReduceProd", lambda x, *axes: x.wide.apply(ReduceProd(axes=axes))),
    _reducing("ReduceSumSquare", lambda x, *axes: ((wide := x.wide) * wide).sum(*axes)),
    _reducing("ReduceL1", lambda x, *axes: norm(x.wide, 1, *axes)),
    _reducing("ReduceL2", lambda x, *axes: norm(_real(x), 2, *axes)),
    _reducing("ReduceLogSum", _log_sum),
    _reducing("ReduceLogSumExp", _log_sum_exp),
]


@rule("Hardmax")
def _hardmax(node: OnnxNode, x: Expr) -> Expr:
    axes = softmax_axes(node, x)
    if not x.size:
        return x
    lines = x.reshape(math.prod(x.shape[: axes.start]), -1, math.prod(x.shape[axes.stop :]))
    is_largest = lines.apply(ArgMax(axis=1)).equals(x.arange(lines.shape[1], 1))
    return is_largest.astype(x.dtype).reshape(*x.shape)


@rule("LpNormalization", widens=True)
def _lp_normalization(x: Expr, *, p: Count = 2, axis: Axis = -1) -> Expr:
    size = plain_norm(x := x / unit_of(x, p, axis), p, axis)
    return x / where(size.equals(0), math.inf, size)


@rule("GlobalLpPool", widens=True)
def _global_lp_pool(x: Expr, *, p: Count = 2) -> Expr:
    return norm(x, p, *range(2, x.ndim))


@rule("LpPool", widens=True)
def _lp_pool(node: OnnxNode, x: Expr, *, p: Count = 2) -> Expr:
    (geometry, ceil_mode), rank = pool_settings(node), x.ndim - 2
    taps = x.windows(overhanging(geometry, x, ceil_mode))
    return norm(taps, p, *range(-rank, 0))[(..., *[0] * rank)]


@rule("MeanVarianceNormalization", widens=True)
def _standardised(x: Expr, *, axes: Integers = (0, 2, 3), epsilon: float = 1e-9) -> Expr:
    # The standard's body is wrong for some dtypes and extents.
    axes = axes or tuple(range(x.ndim))
    x /= (unit := unit_of(x, 2, *axes))
    centred, least = x - x.mean(*axes), epsilon / unit
    deviation = (centred * centred).mean(*axes).sqrt() + least
    return centred / where(unit > 1, deviation.maximum(float(finfo(x.dtype).tiny)), deviation)
