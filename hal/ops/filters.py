"""What operators that slide a filter share: options, reference windows, ONNX attributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hal.core.caching import cached_property
from hal.core.dtypes import Array
from hal.core.errors import ModelError, ShapeError, UnsupportedError
from hal.core.geometry import Border, FilterGeometry, Padding, Pair
from hal.core.onnx_rule import OnnxNode
from hal.core.operator import Operator
from hal.core.symbol import Symbol

CASE_IMAGES, CASE_FILTER = (2, 5, 9, 11), (3, 2)
CASE_GEOMETRIES: dict[str, dict[str, Any]] = {
    "plain": {},
    "stride": {"stride": (2, 3)},
    "dilation": {"dilation": (2, 3)},
    "padding on all sides": {"padding": 1},
    "padding that differs by side": {"padding": ((2, 0), (0, 1))},
    "all options together": {"stride": (3, 2), "dilation": (1, 2), "padding": ((1, 2), (2, 0))},
}
"""One option at a time, so that the name of a failing case tells which is at fault."""


@dataclass(frozen=True, kw_only=True)
class Sliding(Operator):
    """An operator whose options give its whole filter geometry."""

    kernel_size: Pair
    stride: Pair = 1
    padding: Padding = 0
    dilation: Pair = 1

    @cached_property
    def geometry(self) -> FilterGeometry:
        return FilterGeometry.of(
            self.kernel_size, stride=self.stride, padding=self.padding, dilation=self.dilation
        )

    def border(self, *inputs: Any) -> Border | None:
        return self.geometry.border


def windows(x: Array, geometry: FilterGeometry, *, fill: Any = 0) -> Array:
    """What the filter covers at each position: (N, C, rows, columns, kh, kw)."""
    padded = np.pad(x, ((0, 0), (0, 0), *geometry.padding), constant_values=fill)
    (down, across), (rows_apart, columns_apart) = geometry.stride, geometry.dilation
    every = sliding_window_view(padded, geometry.span, axis=(2, 3))
    return np.asarray(every[:, :, ::down, ::across, ::rows_apart, ::columns_apart])


def as_image(x: Symbol) -> Symbol:
    """A signal (N, C, W) as an image one row high; an image as it is."""
    if x.ndim < 3:
        raise ShapeError(f"shape {x.shape} has no spatial axis")
    if x.ndim > 4:
        raise UnsupportedError(f"shape {x.shape} has more than two spatial axes")
    return x[:, :, None] if x.ndim == 3 else x


def onnx_geometry(node: OnnxNode, kernel_size: Sequence[int]) -> FilterGeometry:
    """A node's filter geometry over `as_image` of its first input."""
    image = as_image(node.input(0)).shape[2:]
    rank = node.input(0).ndim - 2

    def attribute(name: str, default: Sequence[int]) -> tuple[int, ...]:
        values = tuple(node.attributes.get(name) or default)
        if len(values) != len(default) or len(kernel_size) != rank:
            raise ModelError(f"{name} {values} does not fit {rank} spatial axes")
        return values

    ones, zeros = (1,) * (2 - rank), (0,) * (2 - rank)
    auto_pad = node.attributes.get("auto_pad") or "NOTSET"
    pads = attribute("pads", [0] * 2 * rank) if auto_pad == "NOTSET" else (0,) * 2 * rank
    geometry = FilterGeometry.of(
        ones + attribute("kernel_shape", kernel_size),
        stride=ones + attribute("strides", [1] * rank),
        padding=list(zip(zeros + pads[:rank], zeros + pads[rank:], strict=True)),
        dilation=ones + attribute("dilations", [1] * rank),
    )
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return geometry.padded_to_same(image, extra_first=auto_pad == "SAME_LOWER")
    if auto_pad not in ("NOTSET", "VALID"):
        raise ModelError(f"auto_pad {auto_pad!r} is not one of ONNX's")
    return geometry
