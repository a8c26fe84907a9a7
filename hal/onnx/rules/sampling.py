"""ONNX operators that read images between their pixels, and the grids that they read at."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from hal.base import ShapeError
from hal.ops.algebra import Expr, total, where
from hal.ops.checks import require_shape
from hal.ops.composition import Integers, Maybe, OnnxNode, rule
from hal.ops.filters import stated_geometry
from hal.ops.gathers import grid, raveled
from hal.symbolic.integers import as_integer

_TAPS = {"linear": 2, "nearest": 1, "cubic": 4}
_SHARPNESS = -0.75


def _sampled(
    x: Expr,
    points: Sequence[Expr],
    mode: str = "linear",
    extend: Callable[[Expr, int], Expr] = lambda pixels, extent: pixels,
) -> Expr:
    """`x` is (N, *image, C), and `points` a coordinate (N, ...) for each axis. Gives (N, ..., C).

    A tap that `extend` leaves outside reads 0.
    """
    (batch, *image, channels), rank = x.shape, points[0].ndim
    coordinates, weights, is_inside = [x.arange(batch, rank - 1)], [], []
    for k, (at, extent) in enumerate(zip(points, image, strict=True)):
        steps = x.arange(_TAPS[mode], rank + len(image) - 1 - k, at.dtype)
        first = at.call("rint") if mode == "nearest" else at.floor() - (_TAPS[mode] // 2 - 1)
        weights.append(_weight(abs(at - (first + steps)), mode))
        pixels = extend(first + steps, extent)
        is_inside.append((pixels >= 0) & (pixels < extent))
        coordinates.append(pixels.astype(np.int32).astype(np.int64))
    # Flattening makes neighbours of a pixel's channels, which each tap then reads as one run.
    rows = x.reshape(x.size).reshape(count := math.prod(x.shape[:-1]), channels)
    is_valid = functools.reduce(Expr.__and__, is_inside)
    taps = rows.take(where(is_valid, raveled(coordinates, x.shape[:-1]), count))
    if mode == "nearest":
        return taps[(0,) * len(image)]
    weighted = taps.astype(points[0].dtype) * functools.reduce(Expr.__mul__, weights)[..., None]
    return weighted.sum(*range(len(image)), keepdims=False).astype(x.dtype)


def _weight(distance: Expr, mode: str) -> Expr:
    if mode != "cubic":
        return 1 - distance
    near = ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance * distance + 1
    return where(distance < 1, near, (((distance - 5) * distance + 8) * distance - 4) * _SHARPNESS)


@rule("GridSample")
def _grid_sample(node: OnnxNode, x: Expr, places: Expr) -> Expr:
    """The padding applies to each tap, as in PyTorch."""
    mode = node.choice("mode", *_TAPS, "bilinear", "bicubic").removeprefix("bi")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    margin = 0 if node.attributes.get("align_corners") else 0.5
    fits = places.ndim == x.ndim > 2 and places.shape[0] == x.shape[0]
    if not fits or places.shape[-1] != x.ndim - 2:
        raise ShapeError(f"a grid of shape {places.shape} does not fit {x.shape}")

    def span(extent: int) -> int:
        return extent if margin else extent - 1

    def extend(pixels: Expr, extent: int) -> Expr:
        if padding == "reflection" and (width := span(extent)):
            pixels = width - abs((pixels + margin) % (2 * width) - width) - margin
        return pixels if padding == "zeros" else pixels.maximum(0).minimum(extent - 1)

    axes = enumerate(x.shape[2:])
    points = [(places.wide[..., -1 - k] + 1) * span(n) / 2 - margin for k, n in axes]
    return _sampled(x.moveaxis(1, -1), points, mode, extend).moveaxis(-1, 1)


@rule("DeformConv", widens=True)
def _deform_conv(node: OnnxNode, x: Expr, w: Expr, offset: Expr, bias: Maybe, mask: Maybe) -> Expr:
    groups = as_integer(node.attributes.get("group", 1), "group", minimum=1)
    sets = as_integer(node.attributes.get("offset_group", 1), "offset_group", minimum=1)
    fits = x.ndim == w.ndim > 2 and x.shape[1] == w.shape[1] * groups
    if not fits or x.shape[1] % sets or w.shape[0] % groups:
        raise ShapeError(f"weights of shape {w.shape} in {groups} groups do not fit {x.shape}")
    (batch, channels, *image), geometry = x.shape, stated_geometry(node, size := w.shape[2:])
    positions, taps, rank = geometry.output_size(image), math.prod(size), len(size)
    require_shape("it", "offsets", offset, (batch, sets * taps * rank, *positions))
    moves = offset.reshape(batch * sets, taps, rank, count := math.prod(positions)).mT
    points = []
    for k, (tap, at) in enumerate(zip(grid(x, size), grid(x, positions, rank), strict=True)):
        pixel = tap * geometry.dilation[k] + at * geometry.stride[k] - geometry.pad_before[k]
        pixel = pixel.broadcast_to((*positions, *size)).reshape(count, taps)
        points.append(pixel.astype(x.dtype) + moves[..., k].mT)
    patches = _sampled(x.reshape(batch * sets, channels // sets, *image).moveaxis(1, -1), points)
    if mask:
        patches *= mask.reshape(batch * sets, taps, count).mT[..., None]
    # A patch keeps its channels last, in the order in which they were sampled.
    patches = patches.reshape(batch, sets, count, taps, channels // sets).moveaxis(1, 3)
    patches = patches.reshape(batch, count, taps, groups, w.shape[1]).moveaxis(3, 1)
    depth, filters = w.shape[1] * taps, w.shape[0] // groups
    w = w.reshape(groups, filters, w.shape[1], taps).mT.reshape(groups, filters, depth)
    products = patches.reshape(batch, groups, count, depth) @ w.mT
    y = products.mT.reshape(batch, groups * filters, *positions)
    return total([y, bias and bias.reshape(groups * filters, *[1] * rank)])


@rule("AffineGrid", widens=True)
def _affine_grid(theta: Expr, size: Integers, *, align_corners: bool = False) -> Expr:
    """An axis of one pixel is at 0, as in PyTorch."""
    rank = len(extents := size[2:])
    if theta.shape[1:] != (rank, rank + 1) or min(extents, default=-1) < 0:
        raise ShapeError(f"theta of shape {theta.shape} does not fit a grid of {extents}")
    columns = theta.moveaxis(2, 0)[(slice(None), slice(None), *[None] * rank)]
    terms = [columns[rank]]
    for axis, extent in enumerate(extents[::-1]):
        places = 2 * theta.arange(extent, axis + 1, theta.dtype) - (extent - 1)
        terms.append(columns[axis] * (places / max(extent - align_corners, 1)))
    return total(terms)
