"""ONNX operators that add overlapping patches into an image, as compositions around col2im."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import add, mul, sub

from hal.base import ShapeError
from hal.core.geometry import FilterGeometry, as_extents
from hal.ops.algebra import Expr, total
from hal.ops.checks import require_dtype, require_shape
from hal.ops.composition import Count, Integers, Maybe, OnnxNode, rule
from hal.ops.filters import auto_pad, per_axis, stated_geometry
from hal.ops.movement import Sides
from hal.ops.patches import Col2im


@rule("Col2Im")
def _col2im(node: OnnxNode, cols: Expr, image_shape: Integers, block_shape: Integers) -> Expr:
    image, geometry = as_extents(image_shape, "image_shape", 0), stated_geometry(node, block_shape)
    require_shape("it", "an input", cols, "N, K, L")
    if len(image) != len(geometry.size):
        raise ShapeError(f"blocks of {geometry.size} do not fit an image of {image}")
    channels = cols.shape[1] // math.prod(geometry.size)
    patches = cols.reshape(cols.shape[0], channels, *geometry.size, *geometry.output_size(image))
    return _folded(patches, geometry, image)


@rule("ConvTranspose", widens=True)
def _conv_transpose(node: OnnxNode, x: Expr, w: Expr, bias: Maybe, *, group: Count = 1) -> Expr:
    require_dtype("it", *node.given, kinds="f")
    geometry, groups = stated_geometry(node, w.shape[2:]), group
    if x.ndim != w.ndim or x.shape[1] != w.shape[0] or w.shape[0] % groups:
        raise ShapeError(f"x {x.shape} does not fit w {w.shape} in {groups} groups")
    (batch, _, *image), rank, channels = x.shape, x.ndim - 2, groups * w.shape[1]
    if bias:
        require_shape("it", "a bias", bias, (channels,))

    axes = zip(image, geometry.stride, geometry.span, strict=True)
    whole = [(extent - 1) * stride + span for extent, stride, span in axes]
    margins = _margins(node, geometry, whole)
    if 0 in image:
        extents = [n + before + after for n, (before, after) in zip(whole, margins, strict=True)]
        if min(extents) < 0:
            raise ShapeError(f"x {x.shape} would give an image of {tuple(extents)}")
        y = x.full((batch, channels, *extents), 0)
    else:
        y = _overlaid(_patches(x, w, groups), geometry, whole, margins)
        y = y.reshape(batch, channels, *y.shape[2:])
    return total([y, bias and bias[(..., *[None] * rank)]])


def _overlaid(patches: Expr, geometry: FilterGeometry, whole: list[int], margins: Sides) -> Expr:
    """The `whole` image that the patches add up to, with its margins added or cropped."""
    # To col2im, what is cropped is padding.
    before, after = (tuple(max(-sides[k], 0) for sides in margins) for k in range(2))
    kept = list(map(sub, whole, map(add, before, after)))
    if any(extent < 1 for extent in kept):
        before, after, kept = (0,) * len(whole), (0,) * len(whole), list(whole)
    y = _folded(patches, replace(geometry, pad_before=before, pad_after=after), kept)
    left = [(a + b, c + d) for (a, c), b, d in zip(margins, before, after, strict=True)]
    return y.padded([(0, 0), (0, 0), *left])


def _patches(x: Expr, w: Expr, groups: int) -> Expr:
    """What each pixel spreads: (N * groups, C, *size, *positions), with channels last in memory."""
    (batch, _, *image), (inputs, outputs, *size) = x.shape, w.shape
    rank, per_group = len(image), inputs // groups
    pixels = x.reshape(batch, groups, per_group, math.prod(image)).mT
    filters = w.moveaxis(1, -1).reshape(groups, per_group, math.prod(size) * outputs)
    products = pixels @ (filters[0] if groups == 1 else filters)
    spread = products.reshape(batch * groups, *image, *size, outputs)
    return spread.transpose(0, -1, *range(1 + rank, 1 + 2 * rank), *range(1, 1 + rank))


def _margins(node: OnnxNode, geometry: FilterGeometry, whole: Sequence[int]) -> Sides:
    """What the result has beyond the `whole` image that the patches cover, or lacks of it."""
    extra, mode = per_axis(node, "output_padding", [0] * len(whole), 0), auto_pad(node)
    if node.attributes.get("output_shape") or mode.startswith("SAME"):
        same = list(map(mul, node.input(0).shape[2:], geometry.stride))
        wanted = per_axis(node, "output_shape", same, 0)
        totals = list(map(sub, map(add, whole, extra), wanted))
        # What the patches do not reach lies at the end.
        cropped = [max(one, 0) for one in totals]
        before = geometry.padded_by(cropped, extra_first=mode != "SAME_UPPER").pad_before
        geometry = replace(geometry, pad_before=before, pad_after=tuple(map(sub, totals, before)))
    sides = zip(geometry.padding, extra, strict=True)
    return [(-before, more - after) for (before, after), more in sides]


def _folded(patches: Expr, geometry: FilterGeometry, image: Sequence[int]) -> Expr:
    """Images (N, C, *image) from patches (N, C, *size, *positions)."""
    (batch, channels, taps, *_), rank = patches.shape, len(image)
    if rank == 1:
        return _folded(patches[:, :, None, :, None], geometry.along(None, 0), (1, *image))[:, :, 0]
    if rank == 2:
        entries, count = math.prod(patches.shape[1:4]), math.prod(patches.shape[4:])
        operator = Col2im(output_size=tuple(image), **geometry.options)
        if patches.layout.order[-1] != 1:
            return patches.reshape(batch, entries, count).apply(operator)
        cols = patches.transpose(0, 4, 5, 2, 3, 1).reshape(batch, count, entries)
        return cols.apply(replace(operator, transposed=True, patch_order="hwc"))
    # The planes are folded first, with the depth's taps and positions among the channels.
    moved = patches.moveaxis(2 + rank, 3)
    positions, area = moved.shape[3], math.prod(image[1:])
    planes = moved.reshape(batch, channels * taps * positions, *moved.shape[4:])
    planes = _folded(planes, geometry.along(*range(1, rank)), image[1:])
    rows = planes.reshape(batch, channels, taps, 1, positions, area)
    return _folded(rows, geometry.along(0, None), (image[0], area)).reshape(batch, channels, *image)
