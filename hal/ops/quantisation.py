"""Between floats and integers with a scale and a zero point."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hal.base import Array, DType, DTypeError, ShapeError, is_float, limits
from hal.core import Body, Case, Layout, Uniform
from hal.graph.onnx_rule import NARROW_INTEGERS, OnnxNode, onnx_dtype, stored_dtype
from hal.ops.algebra import Expr, where
from hal.ops.checks import require_dtype
from hal.ops.composition import Maybe, layer, rule
from hal.ops.elementwise import CASE_SHAPE, Elementwise
from hal.symbolic.integers import as_axis, as_integer, ceil_div

_UINT8 = 2  # Among ONNX's element types.


@dataclass(frozen=True, kw_only=True)
class Quantise(Elementwise):
    """`x` is already over its scale. Halves round to even, and NaN gives the lowest value."""

    name, inputs = "hal_quantise", ("x", "zero")
    source = """const real least = low - zero, most = high - zero, raised = x > least ? x : least;
                out = (hal_int32)rint(raised < most ? raised : most) + zero;"""
    bits: int | None = None
    """The result's bits, if they are fewer than the zero point's dtype has."""

    def check_dtypes(self, *inputs: Layout) -> None:
        require_dtype(self.name, inputs[0], kinds="f")
        if inputs[1].dtype.kind not in "iu" or inputs[1].dtype.itemsize > 2:
            raise DTypeError(f"it quantises to integers of 16 bits or less, not {inputs[1].dtype}")

    def result_dtype(self, *inputs: Layout) -> DType:
        return inputs[1].dtype

    def reference(self, x: Array, zero: Array) -> Array:
        low, high = self.range(zero.dtype)
        return np.asarray(np.fmin(np.fmax(np.rint(x) + zero, low), high).astype(zero.dtype))

    def portable(self, *inputs: Layout) -> Body:
        low, high = self.range(inputs[1].dtype)
        # With constant bounds, GCC makes branches of the clamp, and masks of the branches.
        bounds = {"low": float(low), "high": float(high)}
        return Body(source=self.source, inputs=self.inputs, scalars=bounds)

    def range(self, dtype: DType) -> tuple[int, ...]:
        spare = 8 * dtype.itemsize - (self.bits or 8 * dtype.itemsize)
        return tuple(int(end) >> spare for end in limits(dtype))

    @classmethod
    def cases(cls) -> Iterator[Case]:
        halves, single = np.arange(-300, 300, 0.5, dtype="f"), ["float32"]
        yield Case("halves, and both ends", cls(), [halves, np.array(7, np.uint8)], dtypes=single)
        zeros = np.array([[-8], [0], [7]], np.int8)
        yield Case("4 bits", cls(bits=4), [Uniform(CASE_SHAPE, -20, 20), zeros], dtypes=single)


class Dequantise(Elementwise):
    name, inputs = "hal_dequantise", ("q", "zero", "scale")
    source = "out = (real)((hal_int32)q - (hal_int32)zero) * scale;"
    roundings = 2

    def check_dtypes(self, *inputs: Layout) -> None:
        require_dtype(self.name, *inputs[:2], kinds="iu")
        require_dtype(self.name, inputs[2], kinds="f")

    def result_dtype(self, *inputs: Layout) -> DType:
        return inputs[2].dtype

    def reference(self, q: Array, zero: Array, scale: Array) -> Array:
        return np.asarray(np.subtract(q, zero, dtype=np.int32) * scale)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        for dtype in (np.int8, np.uint8):
            every, ends = np.arange(256).astype(dtype), np.array(limits(np.dtype(dtype)), dtype)
            yield Case(dtype.__name__, cls(), [every, ends[:, None], (2, 1)], dtypes=["float32"])


class Scaling(NamedTuple):
    """The two inputs that say how a node's result is quantised."""

    scale: Expr
    zero: Maybe


class Quantised(NamedTuple):
    q: Expr
    scale: Expr
    zero: Maybe


def quantised(x: Expr, scale: Expr, zero: Expr, bits: int | None = None) -> Expr:
    return (x.wide / scale.astype(x.wide.dtype)).apply(Quantise(bits=bits), zero)


def dequantised(q: Expr, scale: Expr, zero: Maybe) -> Expr:
    return q.apply(Dequantise(), zero or 0, scale)


def dynamically_quantised(x: Expr) -> tuple[Expr, Expr, Expr]:
    # Gives `x` as uint8, with its scale and its zero point. If all of it is 0, the scale is 1.
    axes = range(x.ndim)
    low, high = x.min(*axes).minimum(0), x.max(*axes).maximum(0)
    scale = where(high.equals(low), x.like(1), (high - low) / 255)
    zero = quantised(-low, scale, x.like(0, np.uint8))
    return quantised(x, scale, zero), scale.reshape(), zero.reshape()


def spread(parameter: Expr, like: Expr, axis: int, block: int = 0) -> Expr:
    """Scales or zero points for a tensor, an axis or blocks along it, so that they broadcast."""
    if parameter.size == 1:
        return parameter.reshape()
    axis, shape = as_axis(axis, like.ndim), like.shape
    before, after = shape[:axis], shape[axis + 1 :]
    count = ceil_div(shape[axis], as_integer(block, "block_size", minimum=0) or 1)
    if parameter.shape != (wanted := (*before, count, *after) if block else (count,)):
        raise ShapeError(
            f"its scales and zero points need the shape {wanted} for a tensor of {shape}, "
            f"not {parameter.shape}"
        )
    if not block:
        return parameter.reshape(count, *[1] * len(after))
    block = min(block, shape[axis])
    repeated = parameter.along(axis + 1, None).broadcast_to([*before, count, block, *after])
    return repeated.reshape(*before, count * block, *after).along(axis, slice(shape[axis]))


def _spread(node: OnnxNode, parameter: Expr, like: Expr) -> Expr:
    stated = node.attributes
    return spread(parameter, like, stated.get("axis", 1), stated.get("block_size", 0))


def _quantize(node: OnnxNode, x: Expr, y: Scaling, *, output_dtype: int = 0) -> Expr:
    """float16 is divided in float32, unless `precision` says otherwise."""
    stated = output_dtype or _UINT8
    zero = _spread(node, y.zero, x) if y.zero else x.like(0, stored_dtype(stated, "its result"))
    x = x if is_float(x.dtype) else x.astype(np.float32)
    scale, bits = _spread(node, y.scale, x), NARROW_INTEGERS.get(stated)
    if not (precision := node.attributes.get("precision")):
        return quantised(x, scale, zero, bits)
    dtype = onnx_dtype(precision, "precision")
    quotient = x.astype(dtype).wide / scale.astype(dtype).wide
    return quotient.astype(dtype).wide.apply(Quantise(bits=bits), zero)


def _dequantize(node: OnnxNode, x: Quantised, *, output_dtype: int = 0) -> Expr:
    scale = x.scale.astype(onnx_dtype(output_dtype, "its result")) if output_dtype else x.scale
    return dequantised(x.q, _spread(node, scale, x.q), x.zero and _spread(node, x.zero, x.q))


_rules = [
    rule("QuantizeLinear")(_quantize),
    layer("QuantizeLinear", "axis block_size")(_quantize),
    rule("DequantizeLinear")(_dequantize),
    layer("DequantizeLinear", "axis block_size")(_dequantize),
    rule("DynamicQuantizeLinear")(dynamically_quantised),
]
