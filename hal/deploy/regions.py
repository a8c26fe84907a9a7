"""Sets of sizes that guards cut out, and finding a member of one or proving that there is none.

A condition on one variable is tried on all of its values. For those on several, interval
arithmetic discards the boxes of sizes in which they cannot hold, and the other boxes are halved.
"""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from hal.base import Array, HalError, cached_property
from hal.runtime.assembler import NATIVE, is_native
from hal.symbolic.expression import (
    Assuming,
    Expression,
    Formula,
    Guards,
    Sizes,
    formula,
    sizes_of,
    unbound,
)
from hal.symbolic.extent import Extent, computed, extent_of, learn, question_for

Point: TypeAlias = Mapping[str, int]
_Condition: TypeAlias = tuple[Expression, bool]
_Interval: TypeAlias = tuple[Any, Any]
"""The least and the greatest value, for each of some boxes."""

_UNKNOWN = (-1e30, 1e30)
_BOXES_AT_ONCE, _MOST_BOXES, _BOXES_PER_CALL = 4096, 2_000_000, 200


class Space:
    """The values that each variable may have, in rising order."""

    def __init__(self) -> None:
        self.values: dict[str, Array] = {}
        self._along: dict[str, _Bounds] = {}
        self._called: dict[tuple[Any, ...], float] = {}
        self.calls, self.is_proven = 0, True
        """How often Python was called, and whether every search has come to an end."""

    def add(self, name: str, values: Array) -> None:
        if name not in self.values:
            self.values[name] = values = values.astype(float)
            self._along[name] = _Bounds(self, {name: (values, values)})

    def along(self, name: str, expression: Expression) -> Array:
        """An expression of one variable, at each of its values."""
        return self._along[name][expression][0]  # type: ignore[no-any-return]

    def called(self, call: Expression, *point: float) -> float:
        """The result of a call into Python, or NaN if the model refuses the point."""
        if (call, *point) not in self._called:
            sizes = sizes_of(dict(zip(_variables(call), map(int, point), strict=True)))
            self.calls += 1
            try:
                self._called[call, *point] = float(sizes[call])
            except (HalError, ArithmeticError, LookupError, ValueError):
                self._called[call, *point] = np.nan
        return self._called[call, *point]


class Region:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._allowed: Mapping[str, Array] = {}
        """A mask over the values of each variable that a condition on it alone has narrowed."""
        self._conditions: tuple[_Condition, ...] = ()
        """Those on several variables."""
        self._facts = Assuming(Sizes())
        """The bounds and the equalities among those. Intervals would be slow to rediscover them."""
        self._parts: dict[_Condition, Region | None] = {}

    def within(self, guards: Guards) -> Region:
        """The part in which guards hold that are known to hold somewhere."""
        region = self
        for condition in _conditions(guards):
            region = region._where(*condition) or region
        return region

    def explore(self, visit: Callable[[Point], tuple[Guards, Collection[Expression]]]) -> None:
        """Visit points until the guards that the visits give cover the whole region.

        A visit also gives the guards whose other outcome is of no interest.
        """
        pending = [self]
        while pending:
            if (point := (region := pending.pop())._member) is None:
                continue
            lowest = {name: int(values[0]) for name, values in self._space.values.items()}
            guards, required = visit({**lowest, **point})
            for (asked, _), (test, holds) in zip(guards.expected, _conditions(guards), strict=True):
                other = None if asked in required else region._where(test, not holds)
                if other and other is not region:
                    pending.append(other)
                region = region._where(test, holds) or region

    def _where(self, test: Expression, holds: bool) -> Region | None:
        """A part of this region. None is one that is plainly empty."""
        if (test, holds) not in self._parts:
            self._parts[test, holds] = self._narrowed(test, holds)
        return self._parts[test, holds]

    def _narrowed(self, test: Expression, holds: bool) -> Region | None:
        question, answer = self._simplified(test)
        if not isinstance(question, Expression):
            return self if (question == answer) == holds else None
        test, holds = question, holds == answer
        part, names = Region(self._space), _variables(test)
        part._allowed, part._conditions, part._facts = self._allowed, self._conditions, self._facts
        if len(names) == 1:
            before = self._allowed.get(names[0], True)
            mask = before & (self._space.along(names[0], test) == holds)
            part._allowed = {**self._allowed, names[0]: mask}
            return None if not mask.any() else self if (mask == before).all() else part
        low, high = _Bounds(self._space, {name: self._hull(name) for name in names})[test]
        if (test, not holds) in self._conditions or low == high != holds:
            return None
        if (test, holds) in self._conditions or low == high:
            return self
        part._conditions, part._facts = (*self._conditions, (test, holds)), copy.copy(self._facts)
        if _is_comparison(test):
            learn(part._facts, test, holds)
            part._facts.aliases = tuple(filter(_eliminates, part._facts.aliases))
        # The earlier conditions are asked again in the terms of a new equality.
        again = self._conditions if part._facts.aliases != self._facts.aliases else ()
        return functools.reduce(lambda x, one: x and x._where(*one), again, part)  # type: ignore[arg-type, return-value]

    def _simplified(self, test: Expression) -> tuple[Any, bool]:
        if not _is_comparison(test):
            return test, True
        subject, number = test.arguments
        for factor, alias in self._facts.aliases:
            subject = _replaced(subject, factor, alias)
        return question_for(test.function, subject, number, self._facts.known)

    def _values(self, name: str) -> Array:
        values = self._space.values[name]
        return values[self._allowed[name]] if name in self._allowed else values

    def _hull(self, name: str) -> _Interval:
        values = self._values(name)
        return values[:1], values[-1:]

    @cached_property
    def _member(self) -> Point | None:
        """A small one."""
        point = {name: int(self._values(name)[0]) for name in self._allowed}
        for group in _independent(self._conditions):
            if (found := self._search(group)) is None:
                return None
            point |= found
        return point

    def _search(self, conditions: list[_Condition]) -> dict[str, int] | None:
        """A box has, for each variable, the first and the last index among its values."""
        axes = {name: self._values(name) for test, _ in conditions for name in _variables(test)}

        def possible(first: Array, last: Array) -> Array:
            spans = {x: (axes[x][first[:, k]], axes[x][last[:, k]]) for k, x in enumerate(axes)}
            bounds = _Bounds(self._space, spans)
            ways = [bounds[x][1] >= 1 if holds else bounds[x][0] <= 0 for x, holds in conditions]
            return np.logical_and.reduce(ways)  # type: ignore[no-any-return]

        ends = np.array([[len(values) - 1 for values in axes.values()]])
        pending = [(np.zeros_like(ends), ends)]
        left = _MOST_BOXES if self._space.is_proven else _MOST_BOXES // 32
        while pending:
            if left < 0:
                self._space.is_proven = False
                break
            (first, last), calls = pending.pop(), self._space.calls
            # Each box's lowest corner, and then the box itself.
            both = possible(np.vstack([first, first]), np.vstack([first, last]))
            if (corners := first[both[: len(first)]]).size:
                return {x: int(axes[x][k]) for x, k in zip(axes, corners[0], strict=True)}
            is_open = both[len(first) :] & (first < last).any(axis=1)
            left -= len(first) + _BOXES_PER_CALL * (self._space.calls - calls)
            pending += _halves(first[is_open], last[is_open])
        return None


def _is_comparison(test: Any) -> TypeGuard[Formula]:
    return test.function in (operator.lt, operator.eq) and isinstance(test.arguments[0], Extent)


def _eliminates(equality: tuple[Formula, Any]) -> bool:
    """Whether an alias does away with a variable."""
    factor, alias = equality
    others = _variables(alias) if isinstance(alias, Expression) else ()
    return factor.function is unbound and factor.arguments[0] not in others


def _replaced(value: Any, factor: Formula, alias: int) -> int:
    """An extent with one of its factors replaced, inside of formulas too."""
    if isinstance(value, Extent):
        terms = value.terms.items()
        return sum(k * math.prod(_replaced(x, factor, alias) for x in own) for own, k in terms)
    if value is factor or not is_native(value):
        return alias if value is factor else extent_of(value)
    return computed(value.function, *(_replaced(x, factor, alias) for x in value.arguments))


def _halves(first: Array, last: Array) -> Iterator[tuple[Array, Array]]:
    """Guards mostly compare products, so a box is cut where the ratio of its ends is largest."""
    rows, axes = np.arange(len(first)), np.argmax((last + 2) / (first + 2), axis=1)
    middle = np.sqrt((first[rows, axes] + 2) * (last[rows, axes] + 2)).astype(int) - 2
    first, last = np.repeat(first, 2, axis=0), np.repeat(last, 2, axis=0)
    last[2 * rows, axes], first[2 * rows + 1, axes] = middle, middle + 1
    for start in reversed(range(0, len(first), _BOXES_AT_ONCE)):
        yield first[start:][:_BOXES_AT_ONCE], last[start:][:_BOXES_AT_ONCE]


def _conditions(guards: Guards) -> list[_Condition]:
    return [
        (asked, value) if isinstance(value, bool) else (formula(operator.eq, asked, value), True)
        for asked, value in guards.expected
    ]


def _independent(conditions: Collection[_Condition]) -> list[list[_Condition]]:
    """In groups that share no variable."""
    groups: dict[frozenset[str], list[_Condition]] = {}
    for condition in conditions:
        names = frozenset(_variables(condition[0]))
        met = [own for own in groups if own & names]
        groups[names.union(*met)] = [*(x for own in met for x in groups.pop(own)), condition]
    return list(groups.values())[::-1]


@functools.lru_cache(maxsize=1 << 14)
def _variables(expression: Expression) -> tuple[str, ...]:
    if isinstance(expression, Formula) and expression.function is unbound:
        return expression.arguments
    return tuple(sorted({name for one in expression.operands for name in _variables(one)}))


class _Bounds(dict[Any, _Interval]):
    """The interval of every expression, given those of the variables by name."""

    def __init__(self, space: Space, spans: Mapping[str, _Interval]) -> None:
        self._space, self._spans = space, spans

    def __missing__(self, value: Any) -> _Interval:
        if not isinstance(value, Expression):
            return float(value), float(value)
        with np.errstate(all="ignore"):
            found = self[value] = self._computed(value)
        return found

    def _computed(self, value: Any) -> _Interval:
        def combined(operation: str, operands: Iterable[_Interval]) -> _Interval:
            return functools.reduce(_ON_INTERVALS[operation], operands)

        if isinstance(value, Extent):
            terms = ([*factors, scale] for factors, scale in value.terms.items())
            return combined("add", (combined("mul", map(self.__getitem__, x)) for x in terms))
        if value.function is unbound:
            return self._spans[str(value.arguments[0])]
        if is_native(value):
            return combined(NATIVE[value.function], map(self.__getitem__, value.arguments))
        low, high = np.array([self._spans[name] for name in _variables(value)]).transpose(1, 2, 0)
        is_point, bounds = (low == high).all(axis=1), np.tile(_UNKNOWN, (len(low), 1)).T
        bounds[:, is_point] = [self._space.called(value, *x) for x in low[is_point].tolist()]
        return bounds[0], bounds[1]


def _by_corners(function: Callable[[Any, Any], Any], a: _Interval, b: _Interval) -> _Interval:
    corners = [function(x, y) for x in a for y in b]
    return functools.reduce(np.minimum, corners), functools.reduce(np.maximum, corners)


def _floor_divide(a: _Interval, b: _Interval) -> _Interval:
    low, high = _by_corners(lambda x, y: np.floor(np.divide(x, y)), a, b)
    has_zero = (b[0] <= 0) & (b[1] >= 0)
    return np.where(has_zero, _UNKNOWN[0], low), np.where(has_zero, _UNKNOWN[1], high)


def _remainder(a: _Interval, b: _Interval) -> _Interval:
    low, high = _floor_divide(a, b)
    least, most = _ON_INTERVALS["sub"](a, _by_corners(operator.mul, (low, high), b))
    return np.maximum(least, np.minimum(b[0] + 1, 0)), np.minimum(most, np.maximum(b[1] - 1, 0))


_ON_INTERVALS: Mapping[str, Callable[[_Interval, _Interval], _Interval]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": functools.partial(_by_corners, operator.mul),
    "floordiv": _floor_divide,
    "mod": _remainder,
    "min": lambda a, b: (np.minimum(a[0], b[0]), np.minimum(a[1], b[1])),
    "max": lambda a, b: (np.maximum(a[0], b[0]), np.maximum(a[1], b[1])),
    "lt": lambda a, b: (1.0 * (a[1] < b[0]), 1.0 * (a[0] < b[1])),
    "eq": lambda a, b: (
        1.0 * ((a[1] <= b[0]) & (b[1] <= a[0])),
        1.0 * ((a[0] <= b[1]) & (b[0] <= a[1])),
    ),
}
