"""Resizing, one axis at a time, by tables of sources and weights."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import lt

import numpy as np

from hal.base import Array, ModelError, ShapeError, compute_type, is_float
from hal.core import Body, Case, Layout, Operator, Rounding
from hal.core.geometry import as_extents
from hal.graph import OnnxNode
from hal.ops.algebra import Expr, where
from hal.ops.checks import body_from, distinct_axes, require_dtype, require_shape
from hal.ops.composition import Maybe, rule, through
from hal.ops.interpolation import CROPPING, ROUNDINGS, TRANSFORMS, Interpolation, Stretch
from hal.symbolic.expression import is_concrete
from hal.symbolic.extent import computed
from hal.symbolic.integers import as_axis

_COPIES = 8  # Of a table, while it is being made.


@dataclass(frozen=True, kw_only=True)
class Resample(Operator):
    """Element `i` along an axis is the sum of `weights[i]` times those at `sources[i]`.

    A source beyond the axis is its nearest end. One whose weight is 0 adds nothing, even NaN.
    """

    name = "resample"
    axis: int

    def infer(self, x: Layout, sources: Layout, weights: Layout) -> Layout:
        for layout, kinds in ((x, "f"), (sources, "i"), (weights, "f")):
            require_dtype(self.name, layout, kinds=kinds)
        require_shape(self.name, "sources", sources, "places, taps")
        require_shape(self.name, "weights", weights, sources.shape)
        if not x.shape[axis := as_axis(self.axis, x.ndim)]:
            raise ShapeError(f"resample cannot read the empty axis {axis} of {x.shape}")
        shape = (*x.shape[:axis], sources.shape[0], *x.shape[axis + 1 :])
        return Layout.dense(shape, x.dtype, x.order)

    def reference(self, x: Array, sources: Array, weights: Array) -> Array:
        taken = np.moveaxis(x, self.axis, -1).take(sources, -1, mode="clip")
        sums: Array = np.where(weights == 0, 0, taken * weights).sum(-1)
        return np.moveaxis(sums, -1, self.axis)

    def portable(self, x: Layout, sources: Layout, weights: Layout) -> Body:
        # A known count unrolls, so that the loop around it can be vectorised.
        taps = int(weights.shape[1]) if weights.shape[1] in (2, 4) else 0
        constants = {"axis": as_axis(self.axis, x.ndim), "taps": taps}
        return body_from("resample", "x", "sources", "weights", constants=constants)

    def operations(self, x: Layout, sources: Layout, weights: Layout) -> int:
        return 2 * self.infer(x, sources, weights).size * weights.shape[1]

    def tolerance(self, rounding: Rounding, x: Array, sources: Array, weights: Array) -> Array:
        magnitude = self.reference(np.abs(x), sources, np.abs(weights))
        return rounding.summed(magnitude, weights.shape[1] + 1)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        sources = np.array([[-1, 0, 1], [2, 3, 4], [5, 6, 2**40], [3, 3, 3]])
        yield Case("plain", cls(axis=1), [(2, 7, 5), sources, sources.shape])


@rule("Resize")
def _resize(node: OnnxNode, x: Expr, *others: Maybe) -> Expr:
    """Interpolated integers are rounded to the nearest."""
    if node.opset < 11:
        return through(_upsample, node, x, *others)[0]
    axes = distinct_axes(node.attributes.get("axes"), x.ndim)
    extents = [x.shape[axis] for axis in axes]
    scales, sizes = (one if one and one.size else None for one in map(node.optional, (2, 3)))
    if (scales is None) == (sizes is None):
        raise ModelError("it needs either scales or sizes")
    stretches = _by_sizes(node, extents) if sizes else _by_scales(extents, node.known(2))
    transform = node.choice("coordinate_transformation_mode", *TRANSFORMS)
    if transform == CROPPING:
        if (roi := node.known(1)).size != 2 * len(axes) or not np.isfinite(roi).all():
            raise ModelError(f"roi {roi} does not fit {len(axes)} axes")
        regions = zip(stretches, roi.reshape(2, -1).T.tolist(), strict=True)
        stretches = [Stretch(int(a.before), int(a.after), a.stated, tuple(b)) for a, b in regions]
    return _resized(node, x, dict(zip(axes, stretches, strict=True)), transform)


@rule("Upsample")
def _upsample(node: OnnxNode, x: Expr, given: Maybe, *, scales: Sequence[float] = ()) -> Expr:
    """Until opset 9."""
    stretches = _by_scales(x.shape, node.known(1) if given else np.array(scales))
    return _resized(node, x, dict(enumerate(stretches)), "asymmetric")


def _by_scales(extents: Sequence[int], scales: Array) -> list[Stretch]:
    if scales.shape != (len(extents),) or not (np.isfinite(scales) & (scales > 0)).all():
        raise ModelError(f"scales {scales} are not {len(extents)} positive numbers")
    pairs = zip(extents, scales.tolist(), strict=True)
    return [Stretch(extent, _scaled(extent, scale), _meant(scale)) for extent, scale in pairs]


def _scaled(extent: int, scale: float) -> int:
    """`_rounded_product`, in integers where no rounding can carry it past a whole number."""
    up, down = (meant := _meant(scale)).as_integer_ratio()
    limit = 2**24 if scale == meant else 2**23
    is_exact = scale >= meant * (1 - Fraction(1, 2**25)) and extent * up < limit
    return extent * up // down if is_exact else computed(_rounded_product, extent, scale)


def _rounded_product(extent: int, scale: float) -> int:
    """In float32, as in ONNX Runtime: 10 times 0.7 is 7, and not 6."""
    with np.errstate(over="ignore"):
        return int(min(float(np.float32(extent) * np.float32(scale)), 2.0**62))


def _meant(scale: float) -> Fraction:
    """The simple fraction that a float32 stands for, if any."""
    simple = Fraction(scale).limit_denominator(1000)
    return simple if np.float32(simple) == scale else Fraction(scale)


def _by_sizes(node: OnnxNode, extents: Sequence[int]) -> list[Stretch]:
    sizes = as_extents(node.integers("sizes", 3) or (), "sizes", 0)
    if len(sizes) != len(extents):
        raise ModelError(f"sizes {sizes} do not fit {len(extents)} axes")
    stretches = list(map(Stretch, extents, sizes))
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return stretches
    ratios = [Fraction(*map(int, one.ratio)) for one in stretches]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [Stretch(n, math.floor(int(n) * scale + Fraction(1, 2)), scale) for n in extents]


def _resized(node: OnnxNode, x: Expr, stretches: dict[int, Stretch], transform: str) -> Expr:
    is_nearest = node.choice("mode", "nearest", "linear", "cubic") == "nearest"
    as_extents([one.after for one in stretches.values()], "a new extent", 0)
    y = x if is_nearest or is_float(x.dtype) else x.astype(np.result_type(x.dtype, "f"))
    inside = np.ones([1] * x.ndim, bool)
    # The last axis comes first, while there is least to gather along it.
    for axis, stretch in sorted(stretches.items(), reverse=True):
        if stretch.after and not stretch.before:
            raise ShapeError(f"axis {axis} of {x.shape} is empty, and cannot be stretched")
        if not stretch.after:
            y = y.along(axis, slice(0))
            continue
        node.graph.reserve(_COPIES * stretch.after)
        if transform == CROPPING:
            node.graph.reserve(inside.size * stretch.after)
            along = stretch.places(transform).reshape(-1, *[1] * (x.ndim - 1 - axis))
            inside = inside & (along >= 0) & (along <= stretch.before - 1)
        if stretch.after != stretch.before or stretch.moves(transform):
            y = (_nearest if is_nearest else _interpolated)(node, y, axis, stretch, transform)
    if y.dtype != x.dtype:
        y = (y + 0.5).floor().astype(x.dtype)
    outside = node.attributes.get("extrapolation_value", 0)
    return y if inside.all() else where(y.constant(inside), y, outside)


def _nearest(node: OnnxNode, x: Expr, axis: int, stretch: Stretch, transform: str) -> Expr:
    rounding = node.choice("nearest_mode", *ROUNDINGS)
    if node.opset < 11:  # The standard is silent, and its examples and runtimes do this.
        rounding = "ceil" if lt(*stretch.ratio) else "floor"
    if transform == CROPPING:
        return x.take(x.constant(stretch.nearest(transform, rounding).astype(np.int64)), axis)
    start, step, divisor = stretch.line(transform)
    start += ROUNDINGS[rounding](divisor)
    sources = x.iota(stretch.after, start=start, step=step, extent=stretch.before, divisor=divisor)
    return x.take(sources, axis)


def _interpolated(node: OnnxNode, x: Expr, axis: int, stretch: Stretch, transform: str) -> Expr:
    attributes = node.attributes
    interpolation = Interpolation(
        cubic=attributes.get("cubic_coeff_a", -0.75) if attributes["mode"] == "cubic" else None,
        antialias=bool(attributes.get("antialias")),
        excludes_outside=bool(attributes.get("exclude_outside")),
    )
    node.graph.reserve(_COPIES * stretch.after * 2 * interpolation.reach(stretch))
    return x.apply(Resample(axis=axis), *_taps(x, interpolation, stretch, transform))


def _taps(x: Expr, interpolation: Interpolation, stretch: Stretch, transform: str) -> list[Expr]:
    """`Interpolation.taps`, which the device computes if the sizes are symbolic."""
    real = compute_type([x.dtype])
    if is_concrete(stretch):
        listed, shares = interpolation.taps(stretch, transform)
        return [x.constant(listed), x.constant(shares.astype(real))]
    (start, step, divisor), (wide, narrow) = stretch.line(transform), interpolation.width(stretch)
    reach, unit = interpolation.reach(stretch), divisor * wide
    # From here on all is elementwise over one shape, and so one kernel. Distances stay exact
    # integers until the last steps.
    places = x.iota(stretch.after, start=start, step=step)[:, None]
    places = places.broadcast_to([stretch.after, 2 * reach])
    taps = x.iota(2 * reach, start=1 - reach)
    sources = places // divisor + taps
    gaps = abs(sources * divisor - places) * narrow
    past = (gaps - unit).astype(real) / unit  # The distance less 1.
    weights = (-past).maximum(0)
    if (cubic := interpolation.cubic) is not None:
        distance, further = gaps.astype(real) / unit, (gaps - 2 * unit).astype(real) / unit
        near = past * ((cubic + 2) * distance * distance - distance - 1)
        weights = where(gaps <= unit, near, where(further < 0, cubic * past * further * further, 0))
    if interpolation.excludes_outside:
        weights = where((sources >= 0) & (sources < stretch.before), weights, 0)
    if interpolation.excludes_outside or interpolation.antialias:
        weights /= where((totals := weights.sum(1)).equals(0), 1, totals)
    return [sources, weights]
