"""Operators on each element by itself. Their inputs broadcast, and they can be fused."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from hal.core.case import Case
from hal.core.dtypes import Array, limits
from hal.core.errors import ArgumentError
from hal.core.layout import Layout, broadcast_shapes
from hal.core.onnx_rule import OnnxNode, OnnxRule, onnx_rule
from hal.core.operator import Body, Operator
from hal.core.rounding import Rounding
from hal.core.symbol import Symbol
from hal.ops.rules import body_source, require_dtype

CASE_SHAPE = (2, 3, 37)


@dataclass(frozen=True, kw_only=True)
class Elementwise(Operator):
    """A subclass gives its `inputs`, its `source` and its `reference`."""

    is_elementwise = True
    inputs: ClassVar[tuple[str, ...]] = ("x",)
    source: ClassVar[str]
    kinds: ClassVar[str] = "fiu"
    """The kinds of dtype that it takes, in NumPy's letters."""
    roundings: ClassVar[float] = 16
    """Its error relative to the result. A unit in the last place is two roundings."""

    def infer(self, *inputs: Layout) -> Layout:
        if len(inputs) != len(self.inputs):
            raise ArgumentError(f"{self.name} takes {', '.join(self.inputs)}; it got {len(inputs)}")
        self.check_dtypes(*inputs)
        shape = broadcast_shapes(*(layout.shape for layout in inputs))
        order = next((layout.order for layout in inputs if layout.shape == shape), None)
        return Layout.dense(shape, inputs[0].dtype, order)

    def check_dtypes(self, *inputs: Layout) -> None:
        require_dtype(self.name, *inputs, kinds=self.kinds)

    def portable(self, *inputs: Layout) -> Body:
        return Body(source=self.source, inputs=self.inputs)

    def tolerance(self, rounding: Rounding, *inputs: Array) -> Array:
        return rounding.computed(rounding.exact, self.roundings)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        others = len(cls.inputs) - 1
        yield Case("plain", cls(), [CASE_SHAPE] * len(cls.inputs))
        yield Case("no elements", cls(), [(2, 0, 37)] * len(cls.inputs))
        if others:
            yield Case("broadcast", cls(), [CASE_SHAPE, *[(3, 1)] * others], dtypes=["float32"])

    @classmethod
    def standing_for(cls, op_type: str) -> OnnxRule:
        """The rule for an ONNX operator that has the same inputs and no attributes."""
        return OnnxRule(op_type, lambda node: node.apply(cls(), *node.given))


class Copy(Elementwise):
    name, source, kinds = "copy", "out = x;", "fiub"
    is_exact = True

    def reference(self, x: Array) -> Array:
        return x


@dataclass(frozen=True, kw_only=True)
class Cast(Elementwise):
    """From one float dtype to another."""

    name, source, kinds = "cast", "out = x;", "f"
    roundings = 1
    to: DTypeLike

    def infer(self, *inputs: Layout) -> Layout:
        like = super().infer(*inputs)
        result = Layout.dense(like.shape, self.to, like.order)
        self.check_dtypes(result)
        return result

    def reference(self, x: Array) -> Array:
        return x

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("to float16", cls(to="float16"), [CASE_SHAPE])
        yield Case("to float32", cls(to="float32"), [CASE_SHAPE], dtypes=["float16"])


class Add(Elementwise):
    name, inputs, source = "add", ("x", "y"), "out = x + y;"
    roundings = 1

    def reference(self, x: Array, y: Array) -> Array:
        return np.asarray(x + y)


class Sub(Elementwise):
    name, inputs, source = "sub", ("x", "y"), "out = x - y;"
    roundings = 1

    def reference(self, x: Array, y: Array) -> Array:
        return np.asarray(x - y)


class Mul(Elementwise):
    name, inputs, source = "mul", ("x", "y"), "out = x * y;"
    roundings = 1

    def reference(self, x: Array, y: Array) -> Array:
        return np.asarray(x * y)


class Div(Elementwise):
    """Integers divide towards zero, and give 0 when divided by 0."""

    name, inputs, source = "div", ("x", "y"), "out = x / y;"
    roundings = 5  # OpenCL allows 2.5 units in the last place.

    def reference(self, x: Array, y: Array) -> Array:
        return np.asarray(x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y)

    def portable(self, *inputs: Layout) -> Body:
        if inputs[0].dtype.kind == "f":
            return super().portable(*inputs)
        return Body(source=body_source("divide_integers"), inputs=self.inputs)


class Exp(Elementwise):
    name, source, kinds = "exp", "out = exp(x);", "f"
    roundings = 8  # OpenCL allows 3 units in the last place, and the reference has one.

    def reference(self, x: Array) -> Array:
        return np.asarray(np.exp(x))


class Relu(Elementwise):
    name, source = "relu", "out = x < 0 ? 0 : x;"  # In this order a NaN passes through.
    is_exact = True

    def reference(self, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0))


class Clip(Elementwise):
    name, inputs = "clip", ("x", "low", "high")
    source = "out = x < low ? low : x; out = out > high ? high : out;"
    is_exact = True

    def reference(self, x: Array, low: Array, high: Array) -> Array:
        lifted = np.where(x < low, low, x)
        return np.where(lifted > high, high, lifted)


_add = Add.standing_for("Add")
_sub = Sub.standing_for("Sub")
_mul = Mul.standing_for("Mul")
_div = Div.standing_for("Div")
_exp = Exp.standing_for("Exp")
_relu = Relu.standing_for("Relu")


@onnx_rule("Clip")
def _clip(node: OnnxNode) -> Symbol:
    x = node.input(0)

    def bound(position: int, name: str, default: float) -> Symbol:
        with np.errstate(over="ignore"):
            value = np.array(node.attributes.get(name, default), x.dtype)
        return node.optional(position) or Symbol.constant(value)

    lowest, highest = limits(x.dtype)
    return node.apply(Clip(), x, bound(1, "min", lowest), bound(2, "max", highest))
