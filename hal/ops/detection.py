"""What detectors do with boxes: suppressing overlaps, and pooling regions of interest."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal.base import Array, ShapeError
from hal.core import Case, Kernel, KernelOperator, Layout, Problem, Rounding
from hal.kernels.user import PortableKernel, portable_kernel
from hal.ops.algebra import Expr, concat
from hal.ops.checks import body_source, require_dtype, require_shape
from hal.ops.composition import Images, Integers, Maybe, OnnxNode, rule
from hal.ops.gathers import checked
from hal.ops.selection import flat_nonzero, unraveled
from hal.symbolic.integers import as_integer, as_integers, ceil_div

_ADJACENT = 64  # The channels that a point takes, if they are neighbours in memory.
_PLANES = 8  # Otherwise. More planes of an image would compete for one set of the cache.
_MOST_SAMPLES = 1024  # Along a side of a bin. Nothing can interrupt the work on one bin.


@functools.cache
def _suppress() -> PortableKernel:
    return portable_kernel(
        "suppress",
        body_source("suppress"),
        index=("image", "kind"),
        inputs=("boxes", "scores", "most_overlap", "least_score"),
        outputs=("out", "work"),
        helpers=body_source("suppress_helpers"),
        fill=0,
    )


@dataclass(frozen=True, kw_only=True)
class Suppress(KernelOperator):
    """The best boxes of each class that overlap no better one, and then -1.

    A box is its two low coordinates and its two high ones.
    """

    name = "hal_suppress"
    count: int

    def infer(self, boxes: Layout, scores: Layout, overlap: Layout, score: Layout) -> Layout:
        require_dtype(self.name, boxes, scores, overlap, score, kinds="f")
        require_shape(self.name, "scores", scores, "images, classes, boxes")
        require_shape(self.name, "boxes", boxes, (*scores.shape[::2], 4))
        return Layout.dense((*scores.shape[:2], self.count), np.int64)

    def reference(self, boxes: Array, scores: Array, overlap: Array, score: Array) -> Array:
        result = np.full((*scores.shape[:2], self.count), -1)
        for image, kind in np.ndindex(*scores.shape[:2]):
            low, high, own = boxes[image, :, :2], boxes[image, :, 2:], scores[image, kind]
            areas = (high - low).prod(1)
            running = (own > score) | np.isneginf(np.maximum(own, score))
            for kept in itertools.takewhile(lambda _: running.any(), range(self.count)):  # noqa: B023
                best = result[image, kind, kept] = np.flatnonzero(running)[own[running].argmax()]
                shared = (np.minimum(high, high[best]) - np.maximum(low, low[best])).clip(0).prod(1)
                running &= ~((shared / (areas + areas[best] - shared)).astype("f") > overlap)
                running[best] = False
        return result

    def build(self, problem: Problem[Any]) -> Kernel:
        (work,) = problem.scratch(Layout.dense(problem.inputs[1].shape, np.int64))
        inputs = dict(zip(_suppress().inputs, problem.inputs, strict=True))
        return _suppress().build(work.shape[:2], {**inputs, "out": problem.out, "work": work})

    @classmethod
    def cases(cls) -> Iterator[Case]:
        corners = np.arange(2 * 30 * 2, dtype="f").reshape(2, 30, 2) * 7 % 11
        boxes, limits = np.concatenate([corners, corners + 6], 2), np.array([0.3, -0.5], "f")
        inputs = (boxes, (2, 3, 30), limits[0, ...], limits[1, ...])
        yield Case("plain", cls(count=9), inputs, dtypes=["float32"])


@rule("NonMaxSuppression")
def _non_max_suppression(
    node: OnnxNode, boxes: Expr, scores: Expr, most: int | None, overlap: Maybe, score: Maybe
) -> Expr:
    require_shape("it", "boxes", boxes, "images, boxes, 4")
    first, second = boxes[..., :2], boxes[..., 2:]
    if node.attributes.get("center_point_box"):
        corners = concat([first - second / 2, first + second / 2], 2)
    else:
        corners = concat([first.minimum(second), first.maximum(second)], 2)
    count = max(min(0 if most is None else most, boxes.shape[1]), 0)
    limits = (overlap.reshape() if overlap else 0, score.reshape() if score else -math.inf)
    chosen = corners.apply(Suppress(count=count), scores, *limits)
    places = flat_nonzero((listed := chosen.reshape(chosen.size)) >= 0)
    columns = [*unraveled(places, chosen.shape)[:2], listed.take(places)]
    return concat([column[:, None] for column in columns], 1)


@functools.cache
def _align(width: int) -> PortableKernel:
    return portable_kernel(
        "roi_align",
        f"#define WIDTH {width}\n{body_source('roi_align')}",
        index=("run", "roi", "row", "column"),
        inputs=("x", "rois", "images"),
        scalars=("scale", "ratio", "is_centred", "takes_max", "interpolates"),
        fill=0,
    )


@dataclass(frozen=True, kw_only=True)
class RoiAlign(KernelOperator):
    name, makes_images = "hal_roi_align", True
    bins: tuple[int, ...]
    scale: float = 1
    ratio: int = 0
    """The samples along each side of a bin. With 0, there is one for each pixel."""
    is_centred: bool = True
    takes_max: bool = False
    interpolates: bool = True
    """If not, each sample must lie on a pixel, and reads only that."""

    def infer(self, x: Layout, rois: Layout, images: Layout) -> Layout:
        require_dtype(self.name, x, rois, kinds="f")
        require_dtype(self.name, images, kinds="i")
        require_shape(self.name, "x", x, "N, C, H, W")
        require_shape(self.name, "indices", images, "regions")
        if self.ratio > _MOST_SAMPLES:
            raise ShapeError(
                f"a sampling ratio of {self.ratio} is above the limit, {_MOST_SAMPLES}"
            )
        require_shape(self.name, "regions", rois, (images.size, 4))
        return Layout.dense((images.size, x.shape[1], *self.bins), x.dtype, x.image_order)

    def reference(self, x: Array, rois: Array, images: Array) -> Array:
        result = np.zeros((len(rois), x.shape[1], *self.bins))
        framed = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)])  # What lies outside reads these zeros.
        for out, box, image in zip(result, rois * self.scale, images, strict=True):
            sides = map(self._taps, box[1::-1], box[:1:-1], self.bins, x.shape[2:])
            (rows, down, tall), (columns, across, wide) = sides
            if down.size and across.size and 0 <= image < len(x):
                rows, down = rows[..., None, None], down[..., None, None]
                terms = framed[image][:, rows, columns] * down * across
                out[:] = terms.max((2, 4)) if self.takes_max else terms.sum((2, 4)) / (tall * wide)
        return result

    def _taps(self, low: float, high: float, bins: int, extent: int) -> tuple[Array, Array, float]:
        """For each bin, the two pixels around each sample and their weights; and a bin's samples.

        Of a bin far longer than the image, only the samples near the image are listed.
        """
        length = (high - low if self.is_centred else max(high - low, 1)) / bins
        samples = self.ratio or (np.ceil(length) if length > 0 else 0)
        taken, pitch = self.ratio or int(min(samples, 2 * extent + 8)), length / max(samples, 1)
        starts = low - self.is_centred / 2 + np.arange(bins)[:, None] * length + pitch / 2
        skipped = np.floor((-2 - starts) / pitch).clip(0, samples - taken) if taken < samples else 0
        at = starts + (skipped + np.arange(taken)) * pitch
        is_inside = (at >= -1) & (at <= extent)
        beyond, pixels = np.modf(np.where(is_inside, at.clip(0, extent - 1), extent))
        if not self.interpolates:
            return pixels.astype(int), np.ones_like(pixels), samples
        both = np.hstack([pixels, pixels + 1]).astype(int).clip(0, extent)
        return both, np.hstack([1 - beyond, beyond]), samples

    def build(self, problem: Problem[Any]) -> Kernel:
        run = _ADJACENT if problem.inputs[0].layout.element_strides[1] == 1 else _PLANES
        kernel = _align(width := 1 if problem.device.info.is_gpu else run)
        regions, channels, *bins = problem.out.shape
        arguments = {**dict(zip(kernel.inputs, problem.inputs, strict=True)), "out": problem.out}
        scalars = {**{k: getattr(self, k) for k in kernel.scalars}, "scale": float(self.scale)}
        return kernel.build((ceil_div(channels, width), regions, *bins), arguments | scalars)

    def tolerance(self, rounding: Rounding, x: Array, rois: Array, images: Array) -> Array:
        # A coordinate's error moves a sample by that share of the step between two pixels.
        return rounding.computed(np.abs(x[np.isfinite(x)]).max(initial=0) * sum(x.shape[2:]), 16)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        rois = np.array([[1.5, 2, 9.25, 7], [-4, -3.5, 5, 14], [3, 3, 3.25, 3.5]], "f")
        inputs = ((2, 5, 9, 11), rois, np.array([1, 0, 1]))
        yield Case("plain", cls(bins=(3, 2)), inputs, dtypes=["float32"])
        older = cls(bins=(3, 2), scale=0.75, ratio=2, is_centred=False, takes_max=True)
        yield Case("the other options", older, inputs, dtypes=["float32"])
        pixels = ((1, 37, 9, 11), np.array([[1, 2, 5, 9], [4, 4, 4, 6]], "f"), np.array([0, 0]))
        pooling = cls(bins=(1, 1), takes_max=True, interpolates=False)
        yield Case("whole pixels", pooling, pixels, dtypes=["float32"])


@rule("RoiAlign")
def _roi_align(node: OnnxNode, x: Images, rois: Expr, images: Expr) -> Expr:
    modes, option = ("half_pixel", "output_half_pixel"), node.attributes.get
    bins = [option("output_height", 1), option("output_width", 1)]
    operator = RoiAlign(
        bins=as_integers(bins, "a size", minimum=1),
        scale=option("spatial_scale", 1.0),
        ratio=as_integer(option("sampling_ratio", 0), "sampling_ratio", minimum=0),
        is_centred=node.opset >= 16
        and node.choice("coordinate_transformation_mode", *modes) == modes[0],
        takes_max=node.choice("mode", "avg", "max") == "max",
    )
    return x.apply(operator, rois, checked(images, x.shape, 0, wraps=False))


@rule("MaxRoiPool", widens=True)
def _max_roi_pool(node: OnnxNode, x: Images, rois: Expr, *, pooled_shape: Integers) -> Expr:
    # Each bin becomes a region of whole pixels.
    if len(pooled_shape) != 2 or rois.shape[1:] != (5,):
        raise ShapeError(f"regions of shape {rois.shape} cannot be pooled to {pooled_shape}")
    shape = (rois.shape[0], *as_integers(pooled_shape, "pooled_shape", minimum=1))
    scaled = rois[:, 1:, None, None] * node.attributes.get("spatial_scale", 1.0)
    corners, starts, ends = (abs(scaled) + 0.5).floor().call("copysign", scaled), [], []
    for k, axis in enumerate((3, 2)):  # A box has its columns first.
        low, numbers = corners[:, k], x.arange(shape[axis - 1], k, x.dtype)
        length = (corners[:, 2 + k] - low + 1).maximum(1) / shape[axis - 1]
        starts.append(((numbers * length).floor() + low).maximum(0))
        ends.append((((numbers + 1) * length).call("ceil") + low).minimum(x.shape[axis]))
    boxes = concat([one.broadcast_to(shape)[..., None] for one in (*starts, *ends)], 3)
    images = checked(rois[:, 0, None, None].astype(int), x.shape, 0, wraps=False).broadcast_to(
        shape
    )
    operator = RoiAlign(bins=(1, 1), takes_max=True, interpolates=False)
    y = x.apply(operator, boxes.reshape(images.size, 4), images.reshape(images.size))
    return y.reshape(*shape, x.shape[1]).moveaxis(3, 1)
