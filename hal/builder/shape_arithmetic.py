"""Following a model's arithmetic on shapes, so that its results stay polynomials of the extents."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hal.base import HALVES, Array, is_float, limits
from hal.core import Layout, Operator
from hal.graph.symbol import Symbol, shape_tensor, whole_numbers
from hal.ops.arithmetic import Mod
from hal.symbolic.extent import Extent, at_most
from hal.symbolic.integers import quotient

_BY_ELEMENT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": quotient,
    "mod": lambda a, b: a % b if b else 0,
    "maximum": max,
    "minimum": min,
    "equal": operator.eq,
    "less": operator.lt,
    "where": lambda condition, a, b: a if condition else b,
    **dict.fromkeys(["cast", "copy", "floor", "ceil"], lambda a: a),
}
_REDUCING: dict[str, Callable[..., int]] = {"reduce_sum": sum, "hal_reduce_prod": math.prod}
_LARGEST = 2**62  # Of a formula, which is evaluated in 64 bits.
_MOVING = ("concat", "gather", "pad")


def fold_integers(op: Operator, inputs: Sequence[Symbol], result: Layout) -> Symbol | None:
    """The result for small tensors that are known before a run, if it is exact in integers."""
    given = [own for x in inputs if (own := whole_numbers(x)) is not None]
    is_real = is_float(result.dtype)
    if len(given) < len(inputs) or result.dtype in HALVES or (is_real and op.name == "div"):
        return None
    if op.name in _BY_ELEMENT and op != Mod(truncates=True):
        places = np.broadcast(*(_numbered(x, 0) for x in inputs))
        numbers = [_BY_ELEMENT[op.name](*map(operator.getitem, given, at)) for at in places]
    elif op.name in _REDUCING and result.size == 1 and not is_real:
        numbers = [_REDUCING[op.name](given[0])]
    elif op.name in _MOVING:
        # The operator moves each element's place in one long list. Indices are no such elements.
        listed, tokens = [0], list[Array]()
        for x, own in zip(inputs, given, strict=True):
            is_index = op.name == "gather" and tokens
            if is_index and x.value is None:
                return None
            tokens.append(np.asarray(x.value) if is_index else _numbered(x, len(listed)))
            listed += own
        numbers = [listed[place] for place in op.evaluate(*tokens)[0].flat]
    else:
        return None
    if result.dtype.kind == "b":
        return shape_tensor(result.shape, bool, list(map(bool, numbers)))
    low, high = map(int, limits(np.dtype(np.int64) if is_real else result.dtype))

    def fits(number: int) -> bool:
        if isinstance(number, Extent) and high > _LARGEST:
            return at_most(number, _LARGEST) and (
                at_most(-_LARGEST, number) if low else number >= 0
            )
        return low <= number <= high

    return shape_tensor(result.shape, result.dtype, numbers) if all(map(fits, numbers)) else None


def _numbered(x: Symbol, start: int) -> Array:
    return np.arange(start, start + x.size).reshape(x.shape)
