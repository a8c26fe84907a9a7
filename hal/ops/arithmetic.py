"""Arithmetic and the functions of C's math library, on each element by itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hal.base import Array, is_float
from hal.core import Body, Case, Layout, Uniform
from hal.ops.checks import body_source, require_dtype
from hal.ops.elementwise import CASE_SHAPE, Elementwise, Formula


def erf(x: Array) -> Array:
    return np.asarray(np.vectorize(math.erf, otypes=[float])(x))


def _quotient(x: Array, y: Array) -> Array:
    """Integers divide towards zero, and give 0 when divided by 0."""
    return np.asarray(x / y if is_float(x.dtype) else (x - np.fmod(x, y)) // y)


class _Choice(Formula):
    kinds, is_exact = "fiub", True


class _OfFloats(Formula):
    kinds = "f"
    roundings = 8  # OpenCL allows 3 units in the last place, and the reference has one.


Add = Formula.of("add", np.add, "out = x + y;", "out = HAL_WRAPPED(x, +, y);", roundings=1)
Sub = Formula.of("sub", np.subtract, "out = x - y;", "out = HAL_WRAPPED(x, -, y);", roundings=1)
Mul = Formula.of("mul", np.multiply, "out = x * y;", "out = HAL_WRAPPED(x, *, y);", roundings=1)
# OpenCL allows a quotient 2.5 units in the last place.
Div = Formula.of("div", _quotient, "out = x / y;", "out = HAL_QUOTIENT(x, y);", roundings=5)
Maximum = _Choice.of("maximum", np.maximum, "out = (y > x) | (y != y) ? y : x;")
Minimum = _Choice.of("minimum", np.minimum, "out = (y < x) | (y != y) ? y : x;")
_ABS = "out = fabs(x);", "out = x < 0 ? HAL_WRAPPED(0, -, x) : x;"
Abs = Formula.of("abs", np.abs, *_ABS, is_exact=True)
Floor = _OfFloats.of("floor", np.floor, "out = floor(x);", is_exact=True)
Ceil = _OfFloats.of("ceil", np.ceil, "out = ceil(x);", is_exact=True)
Sqrt = _OfFloats.of("sqrt", np.sqrt, "out = sqrt(x);")
Exp = _OfFloats.of("exp", np.exp, "out = HAL_OWN(exp, (x));")
Log = _OfFloats.of("log", np.log, "out = HAL_OWN(log, (x));")
Log1p = _OfFloats.of("log1p", np.log1p, "out = HAL_OWN(log1p, (x));")
# OpenCL allows erf 16 units in the last place.
Erf = _OfFloats.of("erf", erf, "out = HAL_ERF(x);", roundings=34)


@dataclass(frozen=True, kw_only=True)
class Mod(Elementwise):
    """The remainder, with the sign of `y`. Integers give 0 when divided by 0."""

    name, inputs, roundings = "mod", ("x", "y"), 1
    source, integer_source = body_source("mod"), body_source("mod_integers")
    truncates: bool = False
    """Whether it has the sign of `x` instead, as in C."""

    def reference(self, x: Array, y: Array) -> Array:
        return np.asarray(np.fmod(x, y) if self.truncates else np.mod(x, y))

    def portable(self, *inputs: Layout) -> Body:
        return replace(super().portable(*inputs), scalars={"truncates": bool(self.truncates)})

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("plain", cls(), [CASE_SHAPE] * 2, dtypes=["float32", "int32"])
        yield Case("truncates", cls(truncates=True), [CASE_SHAPE] * 2, dtypes=["float32", "int32"])


class Pow(Elementwise):
    """A float to any power, or an integer to an integer's. That wraps, and drops fractions."""

    name, inputs = "pow", ("x", "y")
    source, integer_source = "out = HAL_OWN(pow, ((real)x, (real)y));", body_source("pow_integers")
    roundings = 34  # OpenCL allows 16 units in the last place, and the reference has one.

    def check_dtypes(self, *inputs: Layout) -> None:
        x, y = inputs
        require_dtype(self.name, x, kinds="fiu")
        require_dtype(self.name, y, kinds="fiu" if is_float(x.dtype) else "iu")

    def reference(self, x: Array, y: Array) -> Array:
        if is_float(x.dtype):
            return np.asarray(x**y)
        wrapped = np.power(x.astype(np.uint64), y.astype(np.uint64)).astype(x.dtype)
        return np.where((y < 0) & (x != 1) & (x != -1), 0, wrapped)

    def portable(self, *inputs: Layout) -> Body:
        if is_float(inputs[0].dtype) and not is_float(inputs[1].dtype):
            return Body(source=body_source("pow_by_integer"), inputs=self.inputs)
        return super().portable(*inputs)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("plain", cls(), [CASE_SHAPE] * 2, dtypes=["float32"])
        small = [Uniform(CASE_SHAPE, -4, 4), Uniform(CASE_SHAPE, -3, 30)]
        yield Case("integers", cls(), small, dtypes=["int32"])
