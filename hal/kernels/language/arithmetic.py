"""Conversions and operators on numbers. Built-in operators share the macros of arithmetic.h."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace

from hal.kernels.language.frame import Frame, Value, literal
from hal.kernels.language.sections import LineError
from hal.kernels.language.types import BOOL, INT, Number, Pointer, Type, common
from hal.symbolic.integers import quotient

COMPARISONS: Mapping[str, Callable[[int, int], int]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_FOLDS: Mapping[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "/": quotient,
    "%": lambda a, b: a - b * quotient(a, b) if b else 0,
    "<<": lambda a, b: a << b if 0 <= b < 64 else 0,
    ">>": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
_GUARDED = {
    "/": "HAL_QUOTIENT",
    "%": "HAL_REMAINDER",
    "<<": "HAL_SHIFT_LEFT",
    ">>": "HAL_SHIFT_RIGHT",
}


def number(value: Value) -> Number:
    if not isinstance(value.type, Number):
        raise LineError(f"a number is needed, not {value.type.described}")
    return value.type


def integer(value: Value, user: str) -> Number:
    if (kind := number(value)).is_float:
        raise LineError(f"{user} takes integers, not {kind}" + "; use fmod" * (user == "%"))
    return kind


def converted(frame: Frame, value: Value, kind: Type) -> Value:
    """The value in another type, as an assignment or a cast converts it."""
    source = value.type
    if source == kind:
        return value
    if isinstance(kind, Pointer) and value.constant == 0:
        return Value("hal_pointer_to(0, 0, 0)", kind)
    if isinstance(kind, Pointer) and isinstance(source, Pointer):
        is_same = source.target == kind.target or frame.setting.is_draft
        if is_same and kind.is_const >= source.is_const:
            return replace(value, type=kind)
    if kind == BOOL and isinstance(source, Pointer):
        return Value(f"({value.code}.start != 0)", BOOL)
    if not (isinstance(source, Number) and isinstance(kind, Number)):
        raise LineError(f"{source.described} cannot become {kind.described}")
    if value.constant is not None and not kind.is_float:
        return literal(value.constant, kind)
    if kind == BOOL:
        return Value(f"({value.code} != 0)", BOOL)
    if source.is_float and not kind.is_float:
        limits = f"{literal(kind.low, kind).code}, {literal(kind.high, kind).code}"
        macro = f"HAL_SATURATED({kind}, {source}, {limits}"
        return frame.enclosed(lambda: Value(f"{macro}, {frame.held(value).code})", kind))
    return Value(f"(({kind}){value.code})", kind)


def binary(frame: Frame, sign: str, left: Value, right: Value) -> Value:
    if sign not in COMPARISONS and sign not in "+-*/":
        integer(left, sign), integer(right, sign)
    if sign in ("<<", ">>"):
        kind = number(left).promoted
    else:
        right = converted(frame, right, kind := common(number(left), number(right)))
    left = converted(frame, left, kind)
    if left.constant is not None and right.constant is not None:
        fold, kind = (COMPARISONS[sign], INT) if sign in COMPARISONS else (_FOLDS[sign], kind)
        return literal(int(fold(left.constant, right.constant)), kind)
    if sign in COMPARISONS:
        return Value(f"({left.code} {sign} {right.code})", INT)
    if kind.kind == "i" and sign in "+-*":
        operation = f"{left.code}, {sign}, {right.code}"
        return Value(f"HAL_WRAPPED_AS({kind}, {kind.unsigned}, {operation})", kind)
    if not kind.is_float and sign in _GUARDED:
        operands = f"{frame.held(left).code}, {frame.held(right).code}"
        return Value(f"(({kind}){_GUARDED[sign]}({operands}))", kind)
    return Value(f"({left.code} {sign} {right.code})", kind)


def unary(frame: Frame, sign: str, value: Value) -> Value:
    if sign == "!":
        return binary(frame, "==", converted(frame, value, BOOL), literal(0))
    value = converted(frame, value, kind := number(value).promoted)
    if sign == "~":
        return binary(frame, "^", value, literal(-1, integer(value, sign)))
    if sign == "+":
        return value
    if kind.is_float:
        return Value(f"(-{value.code})", kind)
    return binary(frame, "-", literal(0), value)
