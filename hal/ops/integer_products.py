"""Convolutions and matrix products of 8-bit integers. One operator carries both."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hal.base import Array, DTypeError, ShapeError, limits
from hal.core import Body, Case, Layout, Operator, Shape, Uniform
from hal.kernels.names import in_scope_of
from hal.ops.algebra import Expr, total
from hal.ops.arithmetic import Mul
from hal.ops.checks import body_source
from hal.ops.composition import Maybe, OnnxNode, rule
from hal.ops.convolution import POINT, Conv2d, Convolution, convolved
from hal.ops.elementwise import Cast
from hal.ops.filters import CASE_GEOMETRIES, onnx_geometry
from hal.ops.fusion import ElementwiseFusion
from hal.ops.quantisation import Quantise, Quantised, spread
from hal.ops.terms import Term

BYTES = (np.dtype(np.int8), np.dtype(np.uint8))


@dataclass(frozen=True, kw_only=True)
class IntegerConv2d(Convolution):
    """The int32 sums of `(x - zero) * w`. So padding is the zero point, and adds nothing.

    `x` has 8 bits, or is int16 with a zero point of 0. `w` is int8 or int16.
    """

    name = "hal_integer_conv2d"
    finish: ElementwiseFusion | None = None
    """An epilogue that may change the dtype. It takes the sums, and then the further inputs."""

    @property
    def in_floats(self) -> Conv2d:
        return Conv2d(**self.options)

    def sums(self, x: Layout, w: Layout) -> Layout:
        floats = (replace(one, dtype=np.dtype(np.float32)) for one in (x, w))
        return replace(self.in_floats.infer(*floats), dtype=np.dtype(np.int32))

    def infer(self, x: Layout, w: Layout, zero: Layout, *operands: Layout) -> Layout:
        if x.dtype not in (*BYTES, np.int16) or w.dtype not in (np.int8, np.int16):
            raise DTypeError(f"it multiplies integers of 8 bits, not {x.dtype} and {w.dtype}")
        if zero.dtype != x.dtype or zero.ndim:
            raise DTypeError(f"its zero point must be one {x.dtype}, not {zero.dtype} {zero.shape}")
        sums = self.sums(x, w)
        for operand in operands:
            operand.broadcast(sums.shape)
        return self.finish.infer(sums, *operands)[0] if self.finish else sums

    def reference(self, x: Array, w: Array, zero: Array, *operands: Array) -> Array:
        exact = self.in_floats.reference(x.astype(float) - zero, w.astype(float))
        sums = exact.astype(np.int64).astype(np.int32)
        return self.finish.reference(sums, *operands)[0] if self.finish else sums

    def finishing(self, x: Layout, w: Layout, zero: Layout, *operands: Layout) -> Body:
        """The elementwise body from a sum to a result."""
        if self.finish:
            return self.finish.portable(self.sums(x, w), *operands)
        return Body(source="out0 = in0;", inputs=("in0",), outputs=("out0",))

    def portable(self, x: Layout, w: Layout, zero: Layout, *operands: Layout) -> Body:
        last, lines = self.finishing(x, w, zero, *operands), ["const hal_int32 in0 = sum;"]
        for name, operand in zip(last.inputs[1:], operands, strict=True):
            axes = zip(POINT[4 - operand.ndim :], operand.shape, strict=True)
            at = ", ".join("0" if extent == 1 else axis for axis, extent in axes)
            lines.append(f"const {name}_all_value {name} = {name}_all({at});")
        return Body(
            source=f"{body_source('integer_conv2d')}\n{in_scope_of(last, *lines, last.source)}",
            index=POINT,
            inputs=("x", "w", "zero", *(f"{name}_all" for name in last.inputs[1:])),
            outputs=last.outputs,
            scalars={**self.arguments(w), **last.scalars},
            constants=last.constants,
        )

    @classmethod
    def cases(cls) -> Iterator[Case]:
        random = np.random.default_rng(0)

        def ends(shape: Shape, dtype: Any) -> Array:
            """Mostly the extremes, at which two neighbouring products pass 16 bits."""
            low, high = (-255, 255) if dtype is np.int16 else limits(np.dtype(dtype))
            wider = random.integers(int(low) - 400, int(high) + 400, shape)
            return wider.clip(low, high).astype(dtype)

        def case(name: str, x: Array, w: Array, zero: int, *operands: Any, **options: Any) -> Case:
            inputs = [x, w, np.array(zero, x.dtype), *operands]
            return Case(name, cls(**options), inputs, dtypes=["float32"])

        images, signed = ends((2, 20, 9, 11), np.uint8), ends((2, 20, 9, 11), np.int8)
        filters, each = ends((70, 20, 3, 2), np.int8), ends((20, 1, 3, 3), np.int8)
        skewed = CASE_GEOMETRIES["all options together"]
        yield case("all options together", images, filters, 255, **skewed)
        yield case("signed, in groups of 5", signed, filters[:68, :5], -128, groups=4, padding=1)
        yield case("weights of 9 bits", images, ends((7, 20, 1, 1), np.int16), 3)
        yield case("a long sum", ends((1, 2100, 1, 7), np.uint8), ends((5, 2100, 1, 1), np.int8), 9)
        yield case("depthwise", signed, each, 127, groups=20, stride=2, padding=1)
        terms = (Term(Cast(to="float32"), (0,)), Term(Mul(), (3, 1)), Term(Quantise(), (4, 2)))
        finish = ElementwiseFusion(terms=terms, results=(5,), dtypes=(BYTES[1],))
        for name, w, groups in [("requantised", filters, 1), ("depthwise, requantised", each, 20)]:
            scaling = (Uniform((len(w), 1, 1), 1e-4, 1e-3), np.array(99, np.uint8))
            yield case(name, images, w, 128, *scaling, groups=groups, padding=1, finish=finish)


def centred(q: Expr, zero: Maybe) -> Expr:
    """`q - zero`, as int8 if that is known to hold it, and else as int16."""
    if q.dtype not in BYTES or (zero and zero.dtype != q.dtype):
        raise DTypeError(f"it takes int8 or uint8 with zero points of the same, not {q.dtype}")
    zero = zero or q.like(0)
    zeros, values = (x.symbol.value if x.symbol.is_fixed else None for x in (zero, q))
    if q.dtype == np.int8 and zeros is not None and not zeros.any():
        return q
    wide = q.astype(np.int16) - zero.astype(np.int16)
    if zeros is None or values is None:
        return wide
    moved = values.astype(np.int16) - zeros
    return wide.astype(np.int8) if (moved == moved.astype(np.int8)).all() else wide


def _with_one_zero(q: Expr, zero: Maybe, allowed: bool = True) -> tuple[Expr, Expr]:
    if allowed and q.dtype in BYTES and (not zero or zero.size == 1):
        return q, zero.reshape() if zero else q.like(0)
    return (q := centred(q, zero)), q.like(0)


def integer_matmul(a: Expr, b: Expr, a_zero: Maybe, b_zero: Maybe) -> Expr:
    # The int32 sums. Zero points are for a whole matrix, each row of `a` or each column of `b`.
    a_zero, b_zero = a_zero and by_row(a_zero), b_zero and by_column(b_zero)
    if b.ndim != 2 or not a.ndim:
        return centred(a, a_zero).astype(np.int32) @ centred(b, b_zero).astype(np.int32)
    if a.shape[-1] != b.shape[0]:
        raise ShapeError(f"it cannot multiply shapes {a.shape} and {b.shape}")
    a, zero = _with_one_zero(a, a_zero)
    return pointwise(IntegerConv2d(), a, centred(b, b_zero), zero)


def pointwise(conv: Operator, a: Expr, matrix: Expr, *others: Expr) -> Expr:
    """`a @ matrix`, as a convolution of one line of pixels."""
    rows = math.prod(a.shape[:-1])
    images = (1, 1, rows) if rows else (0, 1, 1)  # A batch may be empty, and an image may not.
    pixels = a.reshape(*images, matrix.shape[0]).moveaxis(3, 1)
    sums = pixels.apply(conv, matrix.mT[:, :, None, None], *others)
    return sums.moveaxis(1, 3).reshape(*a.shape[:-1], matrix.shape[1])


def by_row(parameter: Expr) -> Expr:
    """A left operand's scales or zero points, so that they broadcast."""
    is_vector = parameter.ndim == 1 and parameter.size != 1
    return parameter[:, None] if is_vector else by_column(parameter)


def by_column(parameter: Expr) -> Expr:
    return parameter.reshape() if parameter.size == 1 else parameter


def requantised(sums: Expr, scale: Expr, y_scale: Expr, y_zero: Expr) -> Expr:
    """With one multiplication and one rounding, so that every device gives the same bits."""
    return (sums.astype(np.float32) * (scale / y_scale.wide)).apply(Quantise(), y_zero)


def _conv_integer(node: OnnxNode, x: Expr, w: Expr, x_zero: Maybe, w_zero: Maybe) -> Expr:
    geometry = onnx_geometry(node, w.shape[2:])
    filters = centred(w, w_zero and spread(w_zero, w, 0))
    x, zero = _with_one_zero(x, x_zero, allowed=x.ndim <= 4)  # A further axis is padded with 0.
    kind = partial(IntegerConv2d, groups=node.attributes.get("group", 1))
    return convolved(kind, geometry, x, filters, zero)


_rules = [rule("MatMulInteger")(integer_matmul), rule("ConvInteger")(_conv_integer)]


@rule("QLinearMatMul")
def _qlinear_matmul(a: Quantised, b: Quantised, y_scale: Expr, y_zero: Expr) -> Expr:
    sums = integer_matmul(a.q, b.q, a.zero, b.zero)
    scale = by_row(a.scale.wide) * by_column(b.scale.wide)
    return requantised(sums, scale, by_row(y_scale), by_row(y_zero))


@rule("QLinearConv")
def qlinear_conv(
    node: OnnxNode, x: Quantised, w: Quantised, y_scale: Expr, y_zero: Expr, bias: Maybe
) -> Expr:
    sums = _conv_integer(node, x.q, w.q, x.zero, w.zero)
    scale = x.scale.reshape().wide * spread(w.scale, sums, 1).wide
    biased = total([sums, bias and spread(bias, sums, 1)])
    return requantised(biased, scale, y_scale.reshape(), y_zero.reshape())
