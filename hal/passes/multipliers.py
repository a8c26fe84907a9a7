"""Depthwise convolution with a channel multiplier, which would leave most of a tile empty."""

from dataclasses import replace

from hal.graph import Symbol
from hal.graph.rewrite import Rewrite, Site
from hal.ops.convolution import Conv2d

_LARGEST_MULTIPLIER, _FEWEST_GROUPS = 8, 8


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


REPEAT_CHANNELS = Rewrite(name="channel multiplier", replace=_repeat)
"""Each filter gets its own copy of its channel."""
