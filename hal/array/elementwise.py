"""The standard's elementwise functions."""

from collections.abc import Callable
from functools import partial
from operator import eq, ge, gt, le, lt, ne
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from hal.array.creation import full_like
from hal.array.manipulation import astype
from hal.array.operands import Operand, applied, checked, converted, result_type, trace
from hal.base import DType, DTypeError, is_float
from hal.base.dtypes import overflowing
from hal.core import Tensor, current_trace
from hal.ops.functions import elementwise
from hal.symbolic.scalar import is_number, kind_of
from hal.tracer.jit import eager

P = ParamSpec("P")
_Unary: TypeAlias = Callable[[Tensor], Tensor]
_Binary: TypeAlias = Callable[[Operand, Operand], Tensor]
_BOOL, _UINT64, _SINGLE = np.dtype(bool), np.dtype(np.uint64), np.dtype(np.float32)


def _named(name: str, function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    function.__name__ = function.__qualname__ = name
    return eager(function)


def _unary(name: str, function: str = "", *, to_float: bool = False) -> _Unary:
    operator = elementwise(function or name)
    return _named(name, lambda x, /: applied(operator, x, to_float=to_float))


def _binary(name: str, function: str = "", *, to_float: bool = False) -> _Binary:
    operator = elementwise(function or name)
    return _named(name, lambda x1, x2, /: applied(operator, x1, x2, to_float=to_float))


def _comparison(name: str, relation: Callable[[Any, Any], bool]) -> _Binary:
    """A comparison that is exact, even where no dtype holds both operands."""
    order = -1 if relation in (gt, ge) else 1  # Kernels have only `<` and `<=`.
    operator = elementwise(name.replace("greater", "less"))

    def traced(x1: Any, x2: Any, /) -> Tensor:
        kinds = [np.dtype(x.dtype if isinstance(x, Tensor) else kind_of(x)).kind for x in (x1, x2)]
        if set(kinds) != {"i", "u"} or not is_float(result_type(x1, x2)):
            return applied(operator, *(x1, x2)[::order])
        # A signed integer beside uint64. If it is negative, it is the lower of the two.
        signed = x1 if kinds[0] == "i" else x2
        if is_number(signed):
            return compare(*(int(x) if x is signed else x for x in (x1, x2)))
        wrapped = applied(operator, *(converted(x, _UINT64) for x in (x1, x2)[::order]))
        return where(signed < 0, relation(*(-(x is signed) for x in (x1, x2))), wrapped)

    def beyond_dtype(x1: Any, x2: Any) -> Tensor | None:
        """The result, if one operand is a Python number that the other's dtype cannot hold."""
        x, number = (x1, x2) if isinstance(x1, Tensor) else (x2, x1)
        if not isinstance(x, Tensor) or not _exceeds(number, x.dtype):
            return None
        if is_float(x.dtype):
            wide = astype(x, np.float64 if _exceeds(number, _SINGLE) else _SINGLE)
            return compare(*(wide if one is x else one for one in (x1, x2)))
        return full_like(x, relation(*(0 if one is x else number for one in (x1, x2))), dtype=bool)

    def compare(x1: Operand, x2: Operand, /) -> Tensor:
        if current_trace() and (result := beyond_dtype(x1, x2)) is not None:
            return result
        try:
            return repeated(x1, x2)
        except DTypeError:
            if (result := beyond_dtype(x1, x2)) is None:
                raise
            return result

    repeated = _named(name, traced)
    compare.__name__ = compare.__qualname__ = name
    return compare


def _exceeds(number: Any, dtype: DType) -> bool:
    low, high = overflowing(dtype)
    takes_dtype = type(number) is int or (type(number) is float and is_float(dtype))
    return takes_dtype and (-np.inf < number <= low or high <= number < np.inf)


def _rounding(name: str, function: str = "") -> _Unary:
    operator, copy = elementwise(function or name), elementwise("copy")
    return _named(name, lambda x, /: applied(operator if is_float(checked(x).dtype) else copy, x))


def _logical(name: str) -> _Binary:
    bitwise = elementwise(f"bitwise_{name}")

    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return applied(bitwise, converted(x1, _BOOL), converted(x2, _BOOL))

    return _named(f"logical_{name}", function)


add, subtract, multiply = _binary("add"), _binary("subtract", "sub"), _binary("multiply", "mul")
divide, remainder = _binary("divide", "div", to_float=True), _binary("remainder", "mod")
floor_divide, maximum, minimum = map(_binary, ("floor_divide", "maximum", "minimum"))
atan2, hypot, copysign = (_binary(name, to_float=True) for name in ("atan2", "hypot", "copysign"))

equal, not_equal = _comparison("equal", eq), _comparison("not_equal", ne)
less, less_equal = _comparison("less", lt), _comparison("less_equal", le)
greater, greater_equal = _comparison("greater", gt), _comparison("greater_equal", ge)

bitwise_and, bitwise_or, bitwise_xor = map(_binary, ("bitwise_and", "bitwise_or", "bitwise_xor"))
bitwise_left_shift = _binary("bitwise_left_shift", "left_shift")
bitwise_right_shift = _binary("bitwise_right_shift", "right_shift")
logical_and, logical_or, logical_xor = map(_logical, ("and", "or", "xor"))
logical_not: _Unary = _named("logical_not", lambda x, /: equal(converted(x, _BOOL), False))

abs, sign, negative = map(_unary, ("abs", "sign", "negative"))
positive, round = _unary("positive", "copy"), _rounding("round", "rint")
floor, ceil, trunc = map(_rounding, ("floor", "ceil", "trunc"))
square: _Unary = _named("square", lambda x, /: multiply(x, x))
reciprocal: _Unary = _named("reciprocal", lambda x, /: divide(1, x))
isnan: _Unary = _named("isnan", lambda x, /: not_equal(x, x))

_of_floats = partial(_unary, to_float=True)
sqrt, exp, expm1, tanh = map(_of_floats, ("sqrt", "exp", "expm1", "tanh"))
log, log1p, log2, log10 = map(_of_floats, ("log", "log1p", "log2", "log10"))
sin, cos, tan, asin, acos, atan = map(_of_floats, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, asinh, acosh, atanh = map(_of_floats, ("sinh", "cosh", "asinh", "acosh", "atanh"))
real, conj = _unary("real", "copy"), _unary("conj", "copy")
imag: _Unary = _named("imag", lambda x, /: full_like(x, False))
signbit: _Unary = _named("signbit", lambda x, /: less(copysign(1, x), 0))


@eager
def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    if (dtype := result_type(x1, x2)) not in (_SINGLE, np.float64):
        raise DTypeError(f"nextafter takes float32 or float64, not {dtype}")
    return applied(elementwise("nextafter"), x1, x2)


@eager
def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    high, low = (applied(elementwise(f), x1, x2, to_float=True) for f in ("maximum", "minimum"))
    return high + log1p(exp(where(high == low, 0, low - high)))  # Equal infinities differ by NaN.


@eager
def pow(x1: Operand, x2: Operand, /) -> Tensor:
    if isinstance(x1, Tensor) and is_number(x2) and x2 in (2, 0.5):  # As in NumPy, also at -inf.
        return (square if x2 == 2 else sqrt)(converted(x1, result_type(x1, x2)))
    return applied(elementwise("pow"), x1, x2)


@eager
def bitwise_invert(x: Tensor, /) -> Tensor:
    is_bool = checked(x).dtype == _BOOL
    return logical_not(x) if is_bool else applied(elementwise("bitwise_invert"), x)


@eager
def isinf(x: Tensor, /) -> Tensor:
    return equal(abs(x), np.inf) if is_float(checked(x).dtype) else not_equal(x, x)


@eager
def isfinite(x: Tensor, /) -> Tensor:
    return less(abs(x), np.inf) if is_float(checked(x).dtype) else equal(x, x)


@eager
def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """Two Python floats give float32."""
    dtype = result_type(*(x if is_number(x) else checked(x) for x in (x1, x2)))
    if is_float(dtype) and {kind_of(x1), kind_of(x2)} <= {bool, int, float}:
        dtype = np.dtype(np.float32)
    operands = (converted(checked(condition), _BOOL), converted(x1, dtype), converted(x2, dtype))
    return converted(trace().apply(elementwise("where"), *operands), dtype)


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """The result has the dtype of `x`, so integers take only bounds that are integers."""

    def needed(bound: Any, sign: int) -> Any:
        is_idle = not is_float(x.dtype) and _exceeds(bound, x.dtype) and sign * bound > 0
        return None if is_idle else bound

    return _clip(checked(x), needed(min, -1), needed(max, 1))


@eager
def _clip(x: Tensor, low: Operand | None, high: Operand | None, /) -> Tensor:
    lifted = positive(x) if low is None else maximum(x, low)
    clipped = lifted if high is None else minimum(lifted, high)
    if clipped.dtype != x.dtype and not is_float(x.dtype):
        raise DTypeError(f"clip keeps {x.dtype}, but its bounds need {clipped.dtype}; use astype")
    return converted(clipped, x.dtype)
