"""Convolution, and filters as the rows of a matrix."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Literal

import numpy as np

from hal.base import ArgumentError, Array, ShapeError
from hal.core import Body, Case, Layout, Operator, Rounding, Shape, Tensor, Uniform
from hal.core.geometry import Border, FilterGeometry, Padding, Pair
from hal.graph import OnnxNode
from hal.ops.algebra import Expr
from hal.ops.checks import body_from, require_dtype, require_shape
from hal.ops.composition import Maybe, rule
from hal.ops.eager import run_now
from hal.ops.filters import CASE_FILTER, CASE_GEOMETRIES, CASE_IMAGES, onnx_geometry, windows
from hal.ops.patches import PatchOrder, patch_axes
from hal.symbolic.integers import as_integer

POINT = ("image", "filter", "row", "column")
_TF32_PRODUCT_ERROR = (1 + 2**-11) ** 2 - 1


@dataclass(frozen=True, kw_only=True)
class ReshapeWeights(Operator):
    name, is_exact = "reshape_weights", True
    transposed: bool = False
    patch_order: PatchOrder = "chw"

    def infer(self, w: Layout, bias: Layout | None = None) -> Layout:
        if w.ndim not in (2, 4):
            raise ShapeError(f"{self.name} takes w of (M, C, kh, kw) or (M, K), not {w.shape}")
        self.filter_axes(w.ndim)
        _check_bias(self.name, w, bias)
        matrix = (w.shape[0], math.prod(w.shape[1:]) + (bias is not None))
        return Layout.dense(matrix[::-1] if self.transposed else matrix, w.dtype)

    def reference(self, w: Array, bias: Array | None = None) -> Array:
        matrix = w.transpose(0, *self.filter_axes(w.ndim)).reshape(len(w), math.prod(w.shape[1:]))
        if bias is not None:
            matrix = np.column_stack([matrix, bias])
        return matrix.T if self.transposed else matrix

    def portable(self, w: Layout, bias: Layout | None = None) -> Body:
        inputs = ("w", "bias") if bias else ("w",)
        constants = {"transposed": bool(self.transposed), "axes": self.filter_axes(w.ndim)}
        return body_from("reshape_weights", *inputs, index=("i", "j"), constants=constants)

    def filter_axes(self, rank: int) -> tuple[int, ...]:
        """The axes of `w` that make up a row, slowest first."""
        return tuple(axis + 1 for axis in patch_axes(self.patch_order) if axis + 1 < rank)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        filters, bias = (35, 5, 3, 2), (35,)
        yield Case("bias", cls(), [filters, bias])
        yield Case("transposed, channels last", cls(transposed=True, patch_order="hwc"), [filters])
        yield Case("a dense layer", cls(), [(3, 67), (3,)], dtypes=["float32"])
        yield Case("no filters", cls(), [(0, 5, 3, 2)])


@dataclass(frozen=True, kw_only=True)
class Convolution(Operator):
    """What convolutions of floats and of integers share. Their first inputs are `x` and `w`."""

    makes_images = True
    stride: Pair = 1
    padding: Padding = 0
    dilation: Pair = 1
    groups: int = 1

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that give another kind of convolution the same geometry."""
        return {one.name: getattr(self, one.name) for one in fields(Convolution)}

    def geometry(self, w_shape: tuple[int, ...]) -> FilterGeometry:
        return FilterGeometry.of(
            w_shape[2:], stride=self.stride, padding=self.padding, dilation=self.dilation
        )

    def arguments(self, w: Layout) -> dict[str, Any]:
        return {**self.geometry(w.shape).arguments, "per_group": w.shape[0] // self.groups}

    def border(self, x: Layout, w: Layout, *others: Layout) -> Border:
        return self.geometry(w.shape).border

    def operations(self, x: Layout, w: Layout, *others: Layout) -> int:
        pixels = math.prod(self.geometry(w.shape).output_size(x.shape[2:]))
        return 2 * x.shape[0] * pixels * w.size


@dataclass(frozen=True, kw_only=True)
class Conv2d(Convolution):
    """The operator behind `hal.ops.conv2d`. Its inputs are images, filters and maybe a bias."""

    name = "conv2d"
    precision: Literal["float32", "tf32"] = "float32"
    """With tf32, a kernel may round float32 operands to 11 significant bits."""

    def infer(self, x: Layout, w: Layout, bias: Layout | None = None) -> Layout:
        require_shape(self.name, "x", x, "N, C, H, W")
        require_shape(self.name, "w", w, "M, C / groups, kh, kw")
        require_dtype(self.name, x, w, kinds="f")
        _check_bias(self.name, w, bias)
        if self.precision not in ("float32", "tf32"):
            raise ArgumentError(f'precision is "float32" or "tf32", not {self.precision!r}')
        groups = as_integer(self.groups, "groups", minimum=1)
        if w.shape[0] % groups:
            raise ShapeError(f"{w.shape[0]} filters cannot be divided into {groups} groups")
        if x.shape[1] != w.shape[1] * groups:
            raise ShapeError(
                f"x {x.shape} has {x.shape[1]} channels, but w {w.shape} with groups={groups} "
                f"takes {w.shape[1] * groups}"
            )
        image = self.geometry(w.shape).output_size(x.shape[2:])
        return Layout.dense((x.shape[0], w.shape[0], *image), x.dtype, x.image_order)

    def reference(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        covered = np.split(windows(x, self.geometry(w.shape)), self.groups, axis=1)
        groups = [
            np.tensordot(patches, filters, ((1, 4, 5), (1, 2, 3)))
            for patches, filters in zip(covered, np.split(w, self.groups), strict=True)
        ]
        sums = np.concatenate(groups, axis=-1)
        return (sums if bias is None else sums + bias).transpose(0, 3, 1, 2)

    def portable(self, x: Layout, w: Layout, bias: Layout | None = None) -> Body:
        inputs = ("x", "w", "bias") if bias else ("x", "w")
        return body_from("conv2d", *inputs, index=POINT, scalars=self.arguments(w))

    def tolerance(self, rounding: Rounding, x: Array, w: Array, *bias: Array) -> Array:
        magnitude = self.reference(*map(np.abs, (x, w, *bias)))
        # Many libraries store the sum, and add the bias afterwards.
        early = sum(rounding.stored(rounding.exact - one[:, None, None]) for one in bias)
        is_rounded = self.precision == "tf32" and rounding.dtype == np.float32
        operands = _TF32_PRODUCT_ERROR * magnitude if is_rounded else 0
        return np.asarray(rounding.summed(magnitude, math.prod(w.shape[1:]) + 1) + early + operands)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        def case(name: str, *inputs: Any, dtypes: Any = None, **options: Any) -> Case:
            return Case(name, cls(**options), inputs, dtypes=dtypes)

        def fused(name: str, x: Shape, w: Shape, dtypes: Any = None, **options: Any) -> Case:
            """A case with a bias and an epilogue."""
            return Case(name, cls(**options), (x, w, w[:1]), dtypes=dtypes or single, fused=True)

        images, channels, single, half = CASE_IMAGES, CASE_IMAGES[1], ["float32"], ["float16"]
        filters, each_channel = (7, channels, *CASE_FILTER), (channels, 1, *CASE_FILTER)
        for name, options in CASE_GEOMETRIES.items():
            yield case(name, images, filters, **options)
            yield case(f"depthwise, {name}", images, each_channel, groups=channels, **options)
        yield case("groups", (2, 6, 9, 11), (10, 3, 3, 2), groups=2)
        yield case("a partial last tile", (2, 19, 13, 11), (131, 19, 3, 2), padding=1)
        yield case("no images", (0, *images[1:]), filters)
        yield case("pointwise", (1, 33, 7, 7), (70, 33, 1, 1), (70,), dtypes=single)
        yield case("no channels", (2, 0, 9, 11), (7, 0, 3, 2), (7,), dtypes=single)
        yield fused("bias and epilogue", images, filters)
        depthwise = (2, 35, 9, 11), (35, 1, 3, 3)
        yield fused("depthwise, bias and epilogue", *depthwise, groups=35, padding=1)
        # What fast algorithms take: 3x3 filters, or whole cache lines of channels.
        wide, square, each = (2, 19, 9, 11), (70, 19, 3, 3), (19, 1, 3, 3)
        yield case("3x3, padding that differs by side", wide, square, padding=((1, 0), (2, 1)))
        yield fused("3x3 and epilogue", wide, square, padding=1)
        yield case("pointwise, stride", wide, (70, 19, 1, 1), dtypes=single, stride=2)
        halving: dict[str, Any] = {"stride": 2, "padding": 1}
        yield case("depthwise, many channels and stride", wide, each, groups=19, **halving)
        for size, trait in {2: "dilation", 8: "stride", 16: "padding"}.items():
            stride, dilation = 1 + (trait == "stride"), 1 + (trait == "dilation")
            yield Case(
                f"groups of {size} channels and filters, {trait}",
                cls(groups=48 // size, stride=stride, dilation=dilation, padding=1),
                [(2, 48, 9, 11), (48, size, 3, 3), (48,)],
                dtypes=single if size > 2 else half,
                fused=size == 8,
            )
        # What tensor cores take: runs of 16 bytes of channels.
        floats, aligned, many = [*single, *half, "bfloat16"], (2, 48, 9, 11), (131, 48, 3, 3)
        skew = {"groups": 2, **CASE_GEOMETRIES["all options together"]}
        yield case("aligned, all options together", aligned, (10, 24, 3, 2), dtypes=floats, **skew)
        yield fused("aligned, a partial last tile and epilogue", aligned, many, floats, padding=1)
        deep = (1, 96, 5, 4), (7, 96, 3, 2)
        yield case("tf32", *deep, dtypes=single, precision="tf32")
        yield fused("few, long sums", *deep, padding=1)
        long = [Uniform((count, 700, *image), 0.5, 1) for count, *image in [(2, 4, 3), (3, 3, 2)]]
        yield case("a long sum, accumulated in float32", *long, Uniform((3,), 9, 99), dtypes=half)


def _check_bias(operator: str, w: Layout, bias: Layout | None) -> None:
    if bias is not None:
        require_dtype(operator, w, bias)
        require_shape(operator, "a bias", bias, w.shape[:1])


@rule("Conv")
def conv(node: OnnxNode, x: Expr, w: Expr, bias: Maybe, *, group: int = 1) -> Expr:
    kind = partial(Conv2d, groups=group)
    return convolved(kind, onnx_geometry(node, w.shape[2:]), x, w, *filter(None, [bias]))


def convolved(
    kind: Callable[..., Operator], geometry: FilterGeometry, x: Expr, w: Expr, *others: Expr
) -> Expr:
    """A convolution over any number of axes, by the 2D operator `kind` with further inputs."""
    if x.ndim == 3:
        rows = convolved(kind, geometry.along(None, 0), x[:, :, None], w[:, :, None], *others)
        return rows[:, :, 0]
    if x.ndim == 4:
        options = {name: getattr(geometry, name) for name in ("stride", "padding", "dilation")}
        return x.apply(kind(**options), w, *others)
    # Along the depth, the filter's positions join the batch, and its taps the channels.
    (batch, channels, _, *plane), covered = x.shape, x.moveaxis(2, -1).windows(geometry.along(0))
    depth, taps = covered.shape[-2:]
    slabs = covered.moveaxis(-2, 1).moveaxis(-1, 3).reshape(batch * depth, channels * taps, *plane)
    filters = w.reshape(w.shape[0], w.shape[1] * taps, *w.shape[3:])
    y = convolved(kind, geometry.along(*range(1, x.ndim - 2)), slabs, filters, *others)
    return y.reshape(batch, depth, *y.shape[1:]).moveaxis(1, 2)


def reshape_weights(
    w: Tensor,
    bias: Tensor | None = None,
    *,
    transposed: bool = False,
    patch_order: PatchOrder = "chw",
    out: Tensor | None = None,
) -> Tensor:
    """Filters (M, C, kh, kw), or a dense layer's weights (M, K), with one filter in each row.

    A bias adds a last column. `transposed` gives (K, M), with one filter in each column.
    """
    options = {"transposed": transposed, "patch_order": patch_order}
    return run_now("reshape_weights", w, bias, **options, out=out)


def conv2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    precision: Literal["float32", "tf32"] = "float32",
    algorithm: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Images (N, C, H, W) under filters (M, C / groups, kh, kw), as in PyTorch and ONNX.

    The device picks the algorithm unless one is named; "im2col" and "direct" always exist.
    `precision="tf32"` allows it to round float32 operands to 11 significant bits.
    """
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    method = {"precision": precision, "algorithm": algorithm}
    return run_now("conv2d", x, w, bias, **geometry, **method, out=out)
