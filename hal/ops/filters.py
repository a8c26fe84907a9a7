"""What operators that slide a filter share: options, reference windows, ONNX attributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hal.base import Array, ModelError, ShapeError, cached_property
from hal.core import Operator
from hal.core.geometry import Border, FilterGeometry, Padding, Pair, as_extents
from hal.graph import OnnxNode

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


def onnx_geometry(node: OnnxNode, kernel_size: Sequence[int]) -> FilterGeometry:
    """A node's filter geometry over the spatial axes of its first input."""
    if len(image := node.input(0).shape[2:]) != len(kernel_size):
        raise ShapeError(f"a filter of {tuple(kernel_size)} does not fit {node.input(0).shape}")
    geometry, mode = stated_geometry(node, kernel_size), auto_pad(node)
    if mode.startswith("SAME"):
        return geometry.padded_to_same(image, extra_first=mode == "SAME_LOWER")
    return geometry


def stated_geometry(node: OnnxNode, kernel_size: Sequence[int]) -> FilterGeometry:
    """The geometry in a node's attributes, with no padding where that is automatic."""
    if not (rank := len(kernel_size)):
        raise ShapeError("it needs at least one spatial axis")
    if (size := per_axis(node, "kernel_shape", kernel_size, 1)) != tuple(kernel_size):
        raise ModelError(f"kernel_shape {size} is not that of the weights, {kernel_size}")
    none = (0,) * 2 * rank
    pads = per_axis(node, "pads", none, 0) if auto_pad(node) == "NOTSET" else none
    stride, dilation = (per_axis(node, name, [1] * rank, 1) for name in ("strides", "dilations"))
    return FilterGeometry(size, stride, dilation, pads[:rank], pads[rank:])


def per_axis(node: OnnxNode, name: str, default: Sequence[int], minimum: int) -> tuple[int, ...]:
    values = as_extents(node.attributes.get(name) or default, name, minimum)
    if len(values) != len(default):
        raise ModelError(f"{name} {values} should have {len(default)} values")
    return values


def auto_pad(node: OnnxNode) -> str:
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
