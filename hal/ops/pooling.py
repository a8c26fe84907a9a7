"""The maximum or the mean of what a filter covers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from hal.core.case import Case
from hal.core.dtypes import Array, limits
from hal.core.layout import Layout
from hal.core.onnx_rule import OnnxNode, onnx_rule
from hal.core.operator import Body
from hal.core.rounding import Rounding
from hal.core.symbol import Symbol
from hal.ops.filters import (
    CASE_FILTER,
    CASE_GEOMETRIES,
    CASE_IMAGES,
    Sliding,
    as_image,
    onnx_geometry,
    windows,
)
from hal.ops.rules import body_source, require_axes, require_dtype

_INDEX = ("image", "channel", "row", "column")


@dataclass(frozen=True, kw_only=True)
class _Pool(Sliding):
    makes_images = True
    kinds: ClassVar[str]
    ceil_mode: bool = False

    def infer(self, x: Layout) -> Layout:
        require_axes(self.name, "x", x, "N, C, H, W")
        require_dtype(self.name, x, kinds=self.kinds)
        return Layout.dense((*x.shape[:2], *self._positions(x.shape)), x.dtype, x.image_order)

    def _positions(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.geometry.output_size(shape[2:], ceil_mode=self.ceil_mode)

    def _covered(self, x: Array, *, padding: Any, overhang: Any) -> Array:
        """The windows over `x`, with one value in its padding and another beyond that."""
        padded = np.pad(x, ((0, 0), (0, 0), *self.geometry.padding), constant_values=padding)
        geometry, (rows, columns) = self.geometry, self._positions(x.shape)
        ends = np.subtract((rows, columns), 1) * geometry.stride + geometry.span
        room = tuple(np.maximum(ends - padded.shape[2:], 0))
        beyond = replace(geometry, pad_before=(0, 0), pad_after=room)
        return windows(padded, beyond, fill=overhang)[:, :, :rows, :columns]

    @classmethod
    def cases(cls) -> Iterator[Case]:
        for name, options in CASE_GEOMETRIES.items():
            # Where a geometry is compiled in, one of them in every dtype is enough.
            dtypes = None if name == "plain" else ["float32"]
            yield Case(name, cls(kernel_size=CASE_FILTER, **options), [CASE_IMAGES], dtypes=dtypes)
        overhanging = cls(kernel_size=CASE_FILTER, stride=(2, 3), ceil_mode=True)
        yield Case("ceil_mode", overhanging, [(2, 5, 10, 10)], dtypes=["float32"])
        yield Case("no images", cls(kernel_size=CASE_FILTER), [(0, *CASE_IMAGES[1:])])

    @classmethod
    def lower(cls, node: OnnxNode, **options: Any) -> Symbol:
        x, geometry = node.input(0), onnx_geometry(node, node.attributes["kernel_shape"])
        # With automatic padding the output size is given outright.
        is_explicit = (node.attributes.get("auto_pad") or "NOTSET") == "NOTSET"
        ceil_mode = is_explicit and bool(node.attributes.get("ceil_mode"))
        y = node.apply(cls(**geometry.options, ceil_mode=ceil_mode, **options), as_image(x))
        return y[:, :, 0] if x.ndim == 3 else y


class MaxPool2d(_Pool):
    name, kinds, is_exact = "max_pool2d", "fiu", True

    def reference(self, x: Array) -> Array:
        lowest = np.array(limits(x.dtype)[0], x.dtype)
        return np.asarray(self._covered(x, padding=lowest, overhang=lowest).max(axis=(4, 5)))

    def portable(self, x: Layout) -> Body:
        # With these compiled in, the loops unroll and neighbouring points vectorise.
        scalars, constants = self.geometry.split_arguments("filter_size", "stride", "dilation")
        return Body(
            source=body_source("max_pool2d"),
            index=_INDEX,
            inputs=("x",),
            scalars={**scalars, "lowest": x.dtype.type(limits(x.dtype)[0])},
            constants=constants,
        )


@dataclass(frozen=True, kw_only=True)
class AveragePool2d(_Pool):
    name, kinds = "average_pool2d", "f"
    count_include_pad: bool = False

    def reference(self, x: Array) -> Array:
        sums = self._covered(x, padding=0, overhang=0).sum(axis=(4, 5))
        counted = self._covered(np.ones_like(x), padding=self.count_include_pad, overhang=0)
        return np.asarray(sums / counted.sum(axis=(4, 5)))

    def portable(self, x: Layout) -> Body:
        return Body(
            source=body_source("average_pool2d"),
            index=_INDEX,
            inputs=("x",),
            scalars={
                **self.geometry.arguments,
                "counted_before": self.geometry.pad_before if self.count_include_pad else (0, 0),
                "counted_after": self.geometry.pad_after if self.count_include_pad else (0, 0),
            },
            fill=0,
        )

    def tolerance(self, rounding: Rounding, x: Array) -> Array:
        return rounding.summed(self.reference(np.abs(x)), math.prod(self.geometry.size) + 1)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield from super().cases()
        counting = cls(kernel_size=3, stride=2, padding=1, ceil_mode=True, count_include_pad=True)
        yield Case("count_include_pad", counting, [(2, 5, 10, 11)])


@onnx_rule("MaxPool")
def _max_pool(node: OnnxNode) -> Symbol:
    return MaxPool2d.lower(node)


@onnx_rule("AveragePool")
def _average_pool(node: OnnxNode) -> Symbol:
    counts_padding = bool(node.attributes.get("count_include_pad"))
    return AveragePool2d.lower(node, count_include_pad=counts_padding)
