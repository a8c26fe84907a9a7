"""Checked conversion of the sizes and axes that callers pass."""

import math
import operator
from typing import Any, cast

import numpy as np

from hal.base import ArgumentError, BoundsError
from hal.symbolic.extent import Extent

_INT = frozenset([int])


def as_integer(value: Any, name: str, minimum: int | None = None) -> int:
    try:
        integer = value if isinstance(value, Extent) else operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {value!r}") from None
    if minimum is not None and integer < minimum:
        raise ArgumentError(f"{name} must be at least {minimum}, not {integer}")
    return cast(int, integer)


def as_integers(values: Any, name: str, minimum: int | None = None) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if are_plain(values) and (minimum is None or min(values, default=minimum) >= minimum):
        return tuple(values)
    several = values if isinstance(values, tuple | list) or np.iterable(values) else (values,)
    return tuple(as_integer(value, name, minimum) for value in several)


def are_plain(values: object) -> bool:
    """Whether it is a tuple or a list of Python's own integers."""
    return isinstance(values, tuple | list) and _INT.issuperset(map(type, values))


def as_axis(axis: Any, rank: int) -> int:
    """An axis counted from the front. A negative one counts from the back."""
    if not -rank <= (index := int(as_integer(axis, "axis"))) < rank:
        raise BoundsError(f"axis {axis} is out of range for rank {rank}")
    return index % rank


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def range_length(start: Any, stop: Any, step: Any) -> int:
    """It is negative if the steps lead away from `stop`."""
    if step and not any(isinstance(one, float) for one in (start, stop, step)):
        return ceil_div(stop - start, step)
    if not step or not math.isfinite(steps := float(stop - start) / float(step)):
        raise ArgumentError(f"there is no range from {start} to {stop} in steps of {step}")
    return math.ceil(steps)


def quotient(a: int, b: int) -> int:
    """As kernels divide integers: towards zero, and 0 for a divisor of 0."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0
