"""Images to columns of patches, and back."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from hal.base import ArgumentError, Array, ShapeError, as_numbers
from hal.core import CHANNELS_LAST, Body, Case, Layout, Rounding, Shape, Tensor, device_of
from hal.core.geometry import FilterGeometry, Padding, Pair, as_pair
from hal.ops.checks import body_from, require_shape
from hal.ops.eager import run_now
from hal.ops.filters import CASE_FILTER, CASE_GEOMETRIES, CASE_IMAGES, Sliding, windows

PatchOrder: TypeAlias = Literal["chw", "hwc"]

_CASE_FORMS: dict[str, dict[str, Any]] = {
    **CASE_GEOMETRIES,
    "transposed, channels last": {"transposed": True, "patch_order": "hwc", "padding": 1},
}


def patch_axes(order: str) -> tuple[int, ...]:
    """The axes of (channel, row, column) in the order that a patch lists them."""
    if order not in ("chw", "hwc"):
        raise ArgumentError(f'patch_order is "chw" or "hwc", not {order!r}')
    return tuple("chw".index(axis) for axis in order)


@dataclass(frozen=True, kw_only=True)
class _Columns(Sliding):
    transposed: bool = False
    patch_order: PatchOrder = "chw"

    @property
    def channels_last(self) -> bool:
        """Whether a patch lists the channels of one pixel together."""
        return patch_axes(self.patch_order)[-1] == 0

    def arguments(self, image: tuple[int, ...], *fixed: str) -> dict[str, Any]:
        """The `scalars` and `constants` of a kernel over an image of this height and width."""
        scalars, constants = self.geometry.split_arguments(*fixed)
        options = {"transposed": bool(self.transposed), "channels_last": self.channels_last}
        return {
            "scalars": {**scalars, "positions": self.geometry.output_size(image)},
            "constants": {**constants, **options},
        }


@dataclass(frozen=True, kw_only=True)
class Im2col(_Columns):
    """The operator behind `hal.ops.im2col`, which copies each patch of an image into a matrix."""

    name, is_exact = "im2col", True
    bias: bool = False

    def infer(self, x: Layout) -> Layout:
        require_shape(self.name, "x", x, "N, C, H, W")
        patch_axes(self.patch_order)
        batch, channels, *image = x.shape
        entries = channels * math.prod(self.geometry.size) + bool(self.bias)
        patches = math.prod(self.geometry.output_size(image))
        matrix = (patches, entries) if self.transposed else (entries, patches)
        return Layout.dense((batch, *matrix), x.dtype)

    def reference(self, x: Array) -> Array:
        patch = [(1, 4, 5)[axis] for axis in patch_axes(self.patch_order)]
        covered = windows(x, self.geometry).transpose(0, *patch, 2, 3)
        batch, patches = len(x), math.prod(covered.shape[4:])
        columns = covered.reshape(batch, math.prod(covered.shape[1:4]), patches)
        if self.bias:
            columns = np.concatenate([columns, np.ones((batch, 1, patches), x.dtype)], axis=1)
        return columns.swapaxes(1, 2) if self.transposed else columns

    def portable(self, x: Layout) -> Body:
        arguments = self.arguments(x.shape[2:])
        return body_from("im2col", "x", index=("image", "i", "j"), fill=0, **arguments)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        for name, options in _CASE_FORMS.items():
            yield Case(name, cls(kernel_size=CASE_FILTER, **options), [CASE_IMAGES])
        plain = cls(kernel_size=CASE_FILTER)
        yield Case("a row for the bias", replace(plain, bias=True), [CASE_IMAGES])
        same = cls(kernel_size=CASE_FILTER, padding=((1, 1), (0, 1)))
        yield Case("a patch for each pixel", same, [CASE_IMAGES])
        yield Case("a partial last tile", plain, [(2, 19, 21, 37)])
        yield Case("no images", plain, [(0, *CASE_IMAGES[1:])])


@dataclass(frozen=True, kw_only=True)
class Col2im(_Columns):
    """The operator behind `hal.ops.col2im`, which adds a matrix of patches into an image."""

    name = "col2im"
    output_size: Pair

    @property
    def image(self) -> tuple[int, ...]:
        return as_pair(self.output_size, "output_size", 0)

    def infer(self, cols: Layout) -> Layout:
        require_shape(self.name, "cols", cols, "N, L, K" if self.transposed else "N, K, L")
        batch, *matrix = cols.shape
        entries, patches = matrix[::-1] if self.transposed else matrix
        taps = math.prod(self.geometry.size)
        positions = math.prod(self.geometry.output_size(self.image))
        if entries % taps or patches != positions:
            raise ShapeError(
                f"col2im got K={entries} and L={patches}, but a filter of {self.geometry.size} on "
                f"an image of {self.image} needs K to be a multiple of {taps} and L={positions}"
            )
        order = CHANNELS_LAST if self.channels_last and self.transposed else None
        return Layout.dense((batch, entries // taps, *self.image), cols.dtype, order)

    def reference(self, cols: Array) -> Array:
        geometry, axes = self.geometry, patch_axes(self.patch_order)
        batch, channels, height, width = self.infer(Layout.like(cols)).shape
        rows, columns = geometry.output_size(self.image)
        patch = [(channels, *geometry.size)[axis] for axis in axes]
        cols = cols.swapaxes(1, 2) if self.transposed else cols
        cols = cols.reshape(batch, *patch, rows, columns).transpose(0, *np.argsort(axes) + 1, 4, 5)
        zeros = np.zeros((batch, channels, height, width), cols.dtype)
        padded = np.pad(zeros, ((0, 0), (0, 0), *geometry.padding))
        (down, across), (top, left) = geometry.stride, geometry.pad_before
        for i, j in itertools.product(*map(range, geometry.size)):
            row, column = np.multiply((i, j), geometry.dilation)
            padded[..., row::down, column::across][..., :rows, :columns] += cols[:, :, i, j]
        return padded[..., top : top + height, left : left + width]

    def portable(self, cols: Layout) -> Body:
        point = ("image", "channel", "row", "column")
        return body_from("col2im", "cols", index=point, **self.arguments(self.image))

    def tolerance(self, rounding: Rounding, cols: Array) -> Array:
        return rounding.summed(self.reference(np.abs(cols)), math.prod(self.geometry.size))

    @classmethod
    def cases(cls) -> Iterator[Case]:
        def adjoint(name: str, images: Shape, **options: Any) -> Case:
            columns = Im2col(kernel_size=CASE_FILTER, **options).infer(Layout.dense(images, float))
            operator = cls(output_size=images[2:], kernel_size=CASE_FILTER, **options)
            return Case(name, operator, [columns.shape])

        yield from (adjoint(name, CASE_IMAGES, **options) for name, options in _CASE_FORMS.items())
        yield adjoint("a partial last tile", (2, 19, 21, 37))
        yield adjoint("a wide image, with a stride", (1, 2, 37, 301), stride=(2, 3), padding=1)
        yield adjoint("no images", (0, *CASE_IMAGES[1:]))


def im2col(
    x: Tensor,
    kernel_size: Pair,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    fill: float = 0,
    bias: bool = False,
    transposed: bool = False,
    patch_order: PatchOrder = "chw",
    out: Tensor | None = None,
) -> Tensor:
    """The patches of images (N, C, H, W) as columns (N, K, L), as from PyTorch's `unfold`.

    `fill` is the padding's value, such as a zero point. `bias` adds a last row of ones.
    `transposed` gives (N, L, K), with a patch in each row.
    """
    if fill:
        value = device_of("im2col", x).tensor(as_numbers(fill, x.dtype, "the values of fill"))
        require_shape("im2col", "x", x.layout, "N, C, H, W")
        sides = FilterGeometry.of(kernel_size, padding=padding).padding
        x, padding = run_now("pad", x, value, padding=((0, 0), (0, 0), *sides), out=None), 0
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    form = {"bias": bias, "transposed": transposed, "patch_order": patch_order}
    return run_now("im2col", x, kernel_size=kernel_size, **geometry, **form, out=out)


def col2im(
    cols: Tensor,
    output_size: Pair,
    kernel_size: Pair,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    transposed: bool = False,
    patch_order: PatchOrder = "chw",
    out: Tensor | None = None,
) -> Tensor:
    """The adjoint of `im2col`, as PyTorch's `fold`: overlaps are summed, in a fixed order."""
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}
    form = {"output_size": output_size, "transposed": transposed, "patch_order": patch_order}
    return run_now("col2im", cols, kernel_size=kernel_size, **geometry, **form, out=out)
