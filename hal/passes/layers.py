"""The built-in rewrites of batch norm and of depthwise convolution."""

from dataclasses import replace

from hal.base import BFLOAT16, FLOATS, HALVES
from hal.graph import Symbol
from hal.graph.rewrite import Rewrite, Site
from hal.ops.arithmetic import Add, Mul, Sub
from hal.ops.convolution import Conv2d
from hal.ops.normalization import BatchNorm

# Folded constants are known by their inputs, so all graphs must have the same ones.
_ZEROS = {dtype: Symbol.constant(dtype.type(0)) for dtype in (*FLOATS, BFLOAT16)}
_ONES = {dtype: Symbol.constant(dtype.type(1)) for dtype in FLOATS}
_LARGEST_MULTIPLIER, _FEWEST_GROUPS = 8, 8


def _fold(norm: Site) -> Symbol | None:
    conv = norm.producer(0) if isinstance(norm.operator, BatchNorm) else None
    if conv is None or not isinstance(conv.operator, Conv2d):
        return None
    (x, w, *bias), statistics = conv.inputs, norm.inputs[1:]
    are_stored = all(y.is_fixed for y in (w, *bias, *statistics))
    if not are_stored or any(one.shape != (w.shape[0], 1, 1) for one in statistics):
        return None
    (scale, *_, variance), zero = (one[:, None] for one in statistics), _ZEROS[w.dtype]
    weights = norm.apply(norm.operator, w, scale, zero, zero, variance)
    offsets = norm.apply(norm.operator, *(bias or [zero]), *(one[:, 0, 0] for one in statistics))
    return norm.apply(conv.operator, x, weights, offsets)


def _scale(norm: Site) -> Symbol | None:
    if not isinstance(norm.operator, BatchNorm):
        return None
    x, scale, shift, mean, variance = norm.inputs
    are_stored = scale.is_fixed and variance.is_fixed
    if not are_stored or x.dtype in HALVES or any(y.dtype != x.dtype for y in norm.inputs):
        return None
    zero = _ZEROS[x.dtype]
    factor = norm.apply(norm.operator, scale, _ONES[x.dtype], zero, zero, variance)
    return norm.apply(Add(), norm.apply(Mul(), norm.apply(Sub(), x, mean), factor), shift)


def _repeat(conv: Site) -> Symbol | None:
    if type(conv.operator) is not Conv2d:
        return None
    (x, w, *bias), groups = conv.inputs, conv.operator.groups
    filters, channels, *_ = w.shape
    if groups < _FEWEST_GROUPS or channels != 1 or not 1 < filters // groups <= _LARGEST_MULTIPLIER:
        return None
    copies = x[:, :, None].broadcast_to((x.shape[0], groups, filters // groups, *x.shape[2:]))
    repeated = conv.reshape(copies, (x.shape[0], filters, *x.shape[2:]))
    return conv.apply(replace(conv.operator, groups=int(filters)), repeated, w, *bias)


FOLD_BATCH_NORM = Rewrite(name="batch norm folding", replace=_fold)
"""Folds a batch norm into the convolution before it."""
SCALE_BATCH_NORM = Rewrite(name="batch norm scaling", replace=_scale)
"""Stored statistics need not be divided by in each run."""
REPEAT_CHANNELS = Rewrite(name="channel multiplier", replace=_repeat)
"""Each filter gets its own copy of its channel, as a multiplier leaves most of a tile empty."""
