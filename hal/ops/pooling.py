"""The maximum or the mean of what a filter covers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from hal.base import Array, UnsupportedError, limits
from hal.core import Body, Case, FilterGeometry, Layout, Rounding
from hal.ops import filters
from hal.ops.algebra import Expr, where
from hal.ops.checks import body_from, require_dtype, require_shape
from hal.ops.composition import OnnxNode, rule
from hal.ops.filters import CASE_FILTER, CASE_GEOMETRIES, CASE_IMAGES, Sliding, windows

_INDEX = ("image", "channel", "row", "column")


@dataclass(frozen=True, kw_only=True)
class _Pool(Sliding):
    makes_images = True
    kinds: ClassVar[str]
    ceil_mode: bool = False

    def infer(self, x: Layout) -> Layout:
        require_shape(self.name, "x", x, "N, C, H, W")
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


class MaxPool2d(_Pool):
    name, kinds, is_exact = "max_pool2d", "fiu", True

    def reference(self, x: Array) -> Array:
        lowest = np.array(limits(x.dtype)[0], x.dtype)
        return np.asarray(self._covered(x, padding=lowest, overhang=lowest).max(axis=(4, 5)))

    def portable(self, x: Layout) -> Body:
        # With these compiled in, the loops unroll and neighbouring points vectorise.
        scalars, constants = self.geometry.split_arguments("filter_size", "stride", "dilation")
        scalars = {**scalars, "lowest": x.dtype.type(limits(x.dtype)[0])}
        return body_from("max_pool2d", "x", index=_INDEX, scalars=scalars, constants=constants)


@dataclass(frozen=True, kw_only=True)
class AveragePool2d(_Pool):
    name, kinds = "average_pool2d", "f"
    count_include_pad: bool = False

    def reference(self, x: Array) -> Array:
        sums = self._covered(x, padding=0, overhang=0).sum(axis=(4, 5))
        counted = self._covered(np.ones_like(x), padding=self.count_include_pad, overhang=0)
        return np.asarray(sums / counted.sum(axis=(4, 5)))

    def portable(self, x: Layout) -> Body:
        if not x.size:  # There is only padding, and no pixel to read in its place.
            mean = 0 if self.count_include_pad else "NAN"
            return Body(source=f"out = {mean};", index=(), inputs=("x",))
        scalars, constants = self.geometry.split_arguments("filter_size")
        sides = self.geometry.pad_before, self.geometry.pad_after
        before, after = sides if self.count_include_pad else [(0, 0)] * 2
        scalars = {**scalars, "counted_before": before, "counted_after": after}
        return body_from("average_pool2d", "x", index=_INDEX, scalars=scalars, constants=constants)

    def tolerance(self, rounding: Rounding, x: Array) -> Array:
        return rounding.summed(self.reference(np.abs(x)), math.prod(self.geometry.size) + 1)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield from super().cases()
        counting = cls(kernel_size=3, stride=2, padding=1, ceil_mode=True, count_include_pad=True)
        yield Case("count_include_pad", counting, [(2, 5, 10, 11)])


@rule("AveragePool")
def average_pool(node: OnnxNode, x: Expr, *, count_include_pad: bool = False) -> Expr:
    """What `ceil_mode` adds is not counted. With dilation and `count_include_pad` it is refused."""
    geometry, ceil_mode = pool_settings(node)
    is_doubtful = count_include_pad and ceil_mode and max(geometry.dilation) > 1
    if is_doubtful and overhanging(geometry, x, ceil_mode) != geometry:
        raise UnsupportedError(
            "a dilated window hangs over the padding, and ONNX's examples and ONNX Runtime "
            "disagree on its divisor; turn off ceil_mode or count_include_pad"
        )
    pool = partial(AveragePool2d, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    return _pooled(pool, geometry, x)


@rule("MaxPool")
def _max_pool(node: OnnxNode, x: Expr, *, storage_order: bool = False) -> list[Expr]:
    """A window that lies wholly in the padding gives the lowest value, and the index -1."""
    geometry, ceil_mode = pool_settings(node)
    y = _pooled(partial(MaxPool2d, ceil_mode=ceil_mode), geometry, x)
    if node.output_count == 1:
        return [y]
    return [y, _indices(x, y, overhanging(geometry, x, ceil_mode), storage_order)]


def pool_settings(node: OnnxNode) -> tuple[FilterGeometry, bool]:
    # With automatic padding the output size is given outright.
    ceil_mode = filters.auto_pad(node) == "NOTSET" and bool(node.attributes.get("ceil_mode"))
    return filters.onnx_geometry(node, node.attributes["kernel_shape"]), ceil_mode


def overhanging(geometry: FilterGeometry, x: Expr, ceil_mode: bool) -> FilterGeometry:
    """The geometry in which what `ceil_mode` adds is padding."""
    return geometry.reaching(x.shape[2:], geometry.output_size(x.shape[2:], ceil_mode=ceil_mode))


def _pooled(pool: Callable[..., _Pool], geometry: FilterGeometry, x: Expr) -> Expr:
    if x.ndim == 3:
        return _pooled(pool, geometry.along(None, 0), x[:, :, None])[:, :, 0]
    if x.ndim == 4:
        return x.apply(pool(**geometry.options))
    # A box's maximum or mean is that of its planes'.
    batch, channels, depth, *plane = x.shape
    planes = x.reshape(batch, channels * depth, *plane)
    planes = _pooled(pool, geometry.along(*range(1, x.ndim - 2)), planes)
    rows = planes.reshape(batch, channels, depth, math.prod(planes.shape[2:]))
    y = _pooled(pool, geometry.along(0, None), rows)
    return y.reshape(*y.shape[:3], *planes.shape[2:])


def _indices(x: Expr, y: Expr, geometry: FilterGeometry, is_column_major: bool) -> Expr:
    """The index in the whole input of each window's first maximum."""
    image, rank, area = x.shape[2:], x.ndim - 2, math.prod(x.shape[2:])
    x.graph.reserve(3 * area + 2 * math.prod(x.shape[:2]))
    pixels, numbers = x.windows(geometry), np.arange(area)
    places = x.constant(numbers.reshape(image)).windows(geometry, numbers.size)
    holders = where(pixels.equals(y[(..., *[None] * rank)]), places, area)
    holders = where(pixels.equals(pixels), holders, places)  # NaN is the maximum.
    first = holders.min(*range(-rank, 0), keepdims=False)
    if is_column_major:
        numbers = numbers.reshape(image, order="F").ravel()
    starts = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * rank) * area
    found = x.constant(numbers).take(first) + x.constant(starts)
    return where(first.equals(area), -1, found)
