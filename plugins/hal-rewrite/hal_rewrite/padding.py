"""A Pad with zeros before a convolution, as TensorFlow exports it, becomes its padding."""

from dataclasses import replace
from typing import Any

from hal.backend import Conv2d, Rewrite, Site, Symbol


def _fold(conv: Site) -> Symbol | None:
    pad = conv.producer(0)
    if not isinstance(conv.operator, Conv2d) or pad is None or pad.operator.name != "pad":
        return None
    options: Any = pad.operator
    (x, fill), (batch, channels, *added) = pad.inputs, options.padding
    if fill.value != 0 or any((*batch, *channels)) or min(map(min, added)) < 0:
        return None
    own = conv.operator.geometry(conv.inputs[1].shape).padding
    rows, columns = ((a + c, b + d) for (a, b), (c, d) in zip(own, added, strict=True))
    return conv.apply(replace(conv.operator, padding=(rows, columns)), x, *conv.inputs[1:])


FOLD_PADDING = Rewrite(name="padding folding", replace=_fold)
