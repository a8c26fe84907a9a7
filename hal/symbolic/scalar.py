"""Symbolic scalars: a call's numbers, whose values may change while its launches stay."""

import math
import numbers
import operator
import pickle
import struct
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from hal.base import ALL_DTYPES, DType, DTypeError
from hal.symbolic.disguise import Disguised
from hal.symbolic.expression import (
    Expression,
    Sizes,
    formula,
    hint,
    interned,
    specialized,
    variable,
)
from hal.symbolic.extent import Extent

NUMPY_NUMBERS = frozenset(dtype.type for dtype in ALL_DTYPES)
NUMBERS = NUMPY_NUMBERS | {bool, int, float}


def _arithmetic(function: Callable[..., Any], *, swaps: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(map(is_number, operands)):
            if not isinstance(other := operands[-1], numbers.Number):  # Such as a fraction.
                return NotImplemented
            plain = operands[0].plain()
            return function(other, plain) if swaps else function(plain, other)
        given = list(map(as_number, operands[::-1] if swaps else operands))
        kind = type(function(*map(hint, given)))
        result = formula(operator.call, function, *given)  # `Guards` would take it for an extent's.
        return specialized(result) if kind in (bool, np.bool_) else _number(result, kind)

    return method


class Number(Disguised):
    """What `source` gives, as a `kind`. As with an extent, asking for its value makes a guard."""

    __slots__ = ("kind", "source")

    def __init__(self, source: Expression, kind: type) -> None:
        self.source, self.kind = source, kind
        super().__init__([source])

    def evaluate(self, sizes: Sizes) -> Any:
        return converted(sizes[self.source], self.kind)

    def plain(self) -> Any:
        return pickle.loads(specialized(formula(pickle.dumps, self)))  # type: ignore[arg-type]

    def describe(self) -> str:
        return self.source.describe()

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, swaps=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swaps=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, swaps=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swaps=True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, swaps=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, swaps=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, swaps=True)
    __neg__, __pos__ = _arithmetic(operator.neg), _arithmetic(operator.pos)
    __abs__, __invert__ = _arithmetic(operator.abs), _arithmetic(operator.invert)
    __and__ = __rand__ = _arithmetic(operator.and_)
    __or__ = __ror__ = _arithmetic(operator.or_)
    __xor__ = __rxor__ = _arithmetic(operator.xor)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift), _arithmetic(operator.lshift, swaps=True)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift), _arithmetic(operator.rshift, swaps=True)
    __lt__, __le__ = _arithmetic(operator.lt), _arithmetic(operator.le)
    __gt__, __ge__ = _arithmetic(operator.gt), _arithmetic(operator.ge)
    __eq__, __ne__ = _arithmetic(operator.eq), _arithmetic(operator.ne)
    __hash__ = Disguised.__hash__
    __array_priority__ = -1  # Above a NumPy scalar's, and below an array's.

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __float__(self) -> float:
        return float(self.plain())

    def __int__(self) -> int:
        return int(self.plain())

    __trunc__ = __int__

    def __index__(self) -> int:
        return operator.index(self.plain())

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.plain(), digits)

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(self.plain(), dtype)

    def __format__(self, style: str) -> str:
        return format(self.plain(), style)


def is_number(value: object) -> bool:
    return type(value) in NUMBERS or isinstance(value, Number | Extent)


def number_variable(position: int, kind: type) -> Number:
    """Stands for one of a call's numbers."""
    return _number(variable(f"number{position}"), kind)


def as_number(value: Any, kind: type | None = None) -> Number:
    kind = kind or kind_of(value)
    if isinstance(value, Expression):
        return _number(value.source if isinstance(value, Number) else value, kind)
    # By its bytes, since 0.0 equals -0.0 and NaN nothing.
    return _number(formula(pickle.loads, pickle.dumps(value)), kind)


def rounded(value: Any, kind: type, wider: type) -> Number:
    """A number that has been a `kind` on its way to `wider`."""
    narrow = as_number(value, kind)
    return narrow if kind is wider else _number(narrow, wider)


def kind_of(value: object) -> type:
    if isinstance(value, Number):
        return value.kind
    return int if isinstance(value, Extent) else type(value)


def example_of(value: Any) -> Any:
    """A plain scalar of its type."""
    return kind_of(value)(0) if isinstance(value, Expression) else value


def word_of(value: Any, dtype: DType) -> int:
    """The 64-bit word in which a scalar travels to a kernel as `dtype`."""
    if isinstance(value, Expression):
        source = value.source if isinstance(value, Number) else value
        return cast(int, value if isinstance(value, Extent) else formula(word_of, source, dtype))
    return cast(int, struct.unpack("q", converted(value, dtype.type).tobytes().ljust(8, b"\0"))[0])


def _number(source: Expression, kind: type) -> Number:
    return interned((Number, source, kind), lambda: Number(source, kind))


def converted(value: Any, kind: type) -> Any:
    try:
        with np.errstate(over="ignore"):
            held = kind(value)
        if type(value) not in (int, float) or not math.isinf(held) or math.isinf(value):
            return held
    except OverflowError:
        pass
    raise DTypeError(f"{np.dtype(kind)} cannot hold the scalar {value}")
