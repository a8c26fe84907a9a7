"""Patches whose taps are displaced, and sampled between pixels."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import hal
from hal.backend import Array, Body, Case, Rounding, Sliding, Uniform, read_source


@dataclass(frozen=True, kw_only=True)
class DeformIm2col(Sliding):
    """From images (N, C, H, W) to a patch at each position: (N, C * taps, rows, columns).

    The channels fall into `groups`. For each group and tap, `offset` has a vertical and then a
    horizontal displacement, and `mask` a factor. Outside the image everything is 0.
    """

    name, makes_images = "deform_im2col", True
    groups: int = 1

    def infer(
        self, x: hal.Layout, offset: hal.Layout, mask: hal.Layout | None = None
    ) -> hal.Layout:
        if x.ndim != 4 or self.groups < 1 or x.shape[1] % self.groups:
            raise hal.ShapeError(f"x {x.shape} is not (N, C, H, W) in {self.groups} equal groups")
        taps, positions = math.prod(self.geometry.size), self.geometry.output_size(x.shape[2:])
        for name, layout, per_tap in [("offset", offset, 2), ("mask", mask, 1)]:
            wanted = (x.shape[0], self.groups * taps * per_tap, *positions)
            if layout and layout.shape != wanted:
                raise hal.ShapeError(f"{name} must have shape {wanted}, not {layout.shape}")
            if layout and (layout.dtype != x.dtype or x.dtype.kind != "f"):
                raise hal.DTypeError(f"x and {name} must share a float dtype")
        return hal.Layout.dense((x.shape[0], x.shape[1] * taps, *positions), x.dtype, x.image_order)

    def reference(self, x: Array, offset: Array, mask: Array | None = None) -> Array:
        return self._masked(sum(share * pixel for share, pixel in self._corners(x, offset)), mask)

    def portable(self, x: hal.Layout, offset: hal.Layout, mask: hal.Layout | None = None) -> Body:
        return Body(
            source=read_source("hal_deform", "im2col.c"),
            index=("image", "entry", "row", "column"),
            inputs=("x", "offset", "mask") if mask else ("x", "offset"),
            scalars={**self.geometry.arguments, "per_group": x.shape[1] // self.groups},
            fill=0,
        )

    def border(self, *inputs: Any) -> None:
        """Offsets may lead anywhere."""

    def tolerance(self, rounding: Rounding, x: Array, offset: Array, *mask: Array) -> Array:
        # A corner's share is at most 1, and is off by a few roundings of 1 however small it is.
        pixels = sum(np.abs(pixel) for _, pixel in self._corners(x, offset))
        return rounding.computed(self._masked(pixels, *mask), roundings=12)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        def case(name: str, operator: DeformIm2col, images: int = 2, masks: int = 0) -> Case:
            positions, samples = operator.geometry.output_size((9, 11)), operator.groups * 6
            offset = Uniform((images, 2 * samples, *positions), -6, 6)
            mask = [(images, samples, *positions)] * masks
            return Case(name, operator, [(images, 6, 9, 11), offset, *mask])

        size = (3, 2)
        yield case("plain", cls(kernel_size=size))
        yield case("stride", cls(kernel_size=size, stride=(2, 3)))
        yield case("dilation", cls(kernel_size=size, dilation=(2, 3)))
        yield case("padding that differs by side", cls(kernel_size=size, padding=((2, 0), (0, 1))))
        yield case("groups and a mask", cls(kernel_size=size, groups=3), masks=1)
        yield case("no images", cls(kernel_size=size), images=0)

    def _corners(self, x: Array, offset: Array) -> Iterator[tuple[Array, Array]]:
        """The share and the pixel of each, as (N, groups, C / groups, kh, kw, rows, columns)."""
        geometry, (images, channels, *extents) = self.geometry, x.shape
        grid = (*geometry.size, *offset.shape[2:])
        moves = offset.reshape(images, self.groups, 1, *geometry.size, 2, *offset.shape[2:])
        indices = np.indices(grid)
        places = [
            indices[axis] * geometry.dilation[axis]
            + indices[axis + 2] * geometry.stride[axis]
            - geometry.pad_before[axis]
            for axis in (0, 1)
        ]
        whole, fraction = np.floor(moves), moves - np.floor(moves)
        # A frame of zeros stands for everything outside.
        framed = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
        framed = framed.reshape(images, self.groups, channels // self.groups, *framed.shape[2:])
        planes = np.indices((*framed.shape[:3], 1, 1, 1, 1), sparse=True)[:3]
        for corner in itertools.product((0, 1), repeat=2):
            share, at = np.ones(()), []
            for axis, step in enumerate(corner):
                part = fraction[..., axis, :, :]
                share = share * (part if step else 1 - part)
                place = np.nan_to_num(places[axis] + whole[..., axis, :, :] + step)
                at.append(np.clip(place, -1, extents[axis]).astype(int) + 1)
            yield share, framed[*planes, *at]

    @staticmethod
    def _masked(samples: Any, mask: Array | None = None) -> Array:
        images, groups, _, *grid = samples.shape
        if mask is not None:
            samples = samples * mask.reshape(images, groups, 1, *grid)
        return np.reshape(samples, (images, math.prod(samples.shape[1:5]), *grid[2:]))
