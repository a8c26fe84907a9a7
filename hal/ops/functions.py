"""The elementwise functions that share one operator, and finding any elementwise one by name."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hal.base import Array
from hal.core import Body, Case, Layout, Operator, Uniform
from hal.ops import activations, arithmetic, logic
from hal.ops.checks import body_source
from hal.ops.elementwise import CASE_SHAPE, Copy, Elementwise, Formula


def _of_c(name: str) -> type[Formula]:
    operands = "(real)x, (real)y" if getattr(np, name).nin == 2 else "x"
    is_quick = name in ("copysign", "trunc", "rint")
    call = f"{name}({operands})" if is_quick else f"HAL_OWN({name}, ({operands}))"
    return Formula.of(name, getattr(np, name), f"out = {call};", kinds="f")


_OF_C = """sin cos tan asin acos atan atan2 sinh cosh asinh acosh atanh expm1 log2 log10 hypot
copysign trunc rint nextafter"""
_FLOOR_DIVIDE = body_source("floor_divide"), body_source("floor_divide_integers")
_FORMULAS = (
    *map(_of_c, _OF_C.split()),
    Formula.of("negative", np.negative, "out = -x;", "out = HAL_WRAPPED(0, -, x);"),
    Formula.of("sign", np.sign, "out = x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x;"),
    Formula.of("floor_divide", np.floor_divide, *_FLOOR_DIVIDE),
    logic.Comparison.of("less_equal", np.less_equal, "out = x <= y;"),
    logic.Comparison.of("not_equal", np.not_equal, "out = x != y;"),
    Formula.of("bitwise_and", np.bitwise_and, "out = x & y;", kinds="iub"),
    Formula.of("bitwise_or", np.bitwise_or, "out = x | y;", kinds="iub"),
    Formula.of("bitwise_xor", np.bitwise_xor, "out = x ^ y;", kinds="iub"),
    Formula.of("bitwise_invert", np.invert, "out = ~x;", kinds="iu"),
    Formula.of("left_shift", np.left_shift, "out = HAL_SHIFT_LEFT(x, y);", kinds="iu"),
    Formula.of("right_shift", np.right_shift, "out = HAL_SHIFT_RIGHT(x, y);", kinds="iu"),
)
_TABLE = {one.name: one() for one in _FORMULAS}


@dataclass(frozen=True, kw_only=True)
class NamedFunction(Elementwise):
    name = "hal_function"
    roundings = 14  # OpenCL allows atan2 6 units in the last place, and the reference has one.
    function: str

    def infer(self, *inputs: Layout) -> Layout:
        return _TABLE[self.function].infer(*inputs)

    def reference(self, *inputs: Array) -> Array:
        return _TABLE[self.function].reference(*inputs)

    def portable(self, *inputs: Layout) -> Body:
        return _TABLE[self.function].portable(*inputs)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("atan2", cls(function="atan2"), [CASE_SHAPE, (3, 1)], dtypes=["float32"])
        shifts = (CASE_SHAPE, Uniform(CASE_SHAPE, -2, 40))
        yield Case("shifts of any length", cls(function="right_shift"), shifts, dtypes=["int32"])


_NAMED = [Copy, *(x for family in (activations, arithmetic, logic) for x in vars(family).values())]
_OPERATORS = {one.name: one for one in _NAMED if isinstance(one, type) and hasattr(one, "name")}


@functools.lru_cache(maxsize=256)
def elementwise(name: str, **options: float) -> Operator:
    """The operator for a name such as "add", "sin" or "relu"."""
    return NamedFunction(function=name) if name in _TABLE else _OPERATORS[name](**options)
