"""Symbolic extents: integers that stand for any size of a model's inputs.

Arithmetic on them gives more of them. Anything else that code asks of one, such as a comparison or
its value as an index, is answered for the present sizes and becomes a guard. So code that was
written for integers works unchanged, and its type annotations say `int`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from numbers import Number
from typing import Any, TypeAlias, cast

import numpy as np

from hal.symbolic.disguise import Disguised
from hal.symbolic.expression import (
    SHALLOW,
    Assuming,
    Expression,
    Formula,
    Known,
    Sizes,
    assumptions,
    deferred,
    formula,
    interned,
    specialized,
    unbound,
)

_Terms: TypeAlias = Mapping[tuple[Formula, ...], int]
"""A coefficient for each product of formulas."""

SMALLEST_VARIABLE = 2
"""Extents of 0 and 1 are never symbolic, since they change what broadcasts."""

_MOST_TERMS, _MOST_FACTORS, _MOST_EXPANDED = 32, 16, 6  # A model may ask for any polynomial.
_UNBOUNDED, _LARGEST = (-math.inf, math.inf), 2**64
_remembered = functools.lru_cache(maxsize=4096)


def extent_of(value: Any) -> int:
    """The integer that a formula gives. One that is known already stays as it is."""
    return polynomial({(value,): 1}) if isinstance(value, Formula) else cast(int, value)


def computed(function: Callable[..., int], *arguments: Hashable) -> int:
    """A pure function's result. With symbolic extents among the arguments, it is one too.

    The function is then called for each new set of sizes, and so what it asks is no guard.
    """
    return extent_of(deferred(function, *arguments))


def at_most(value: int, limit: int) -> bool:
    """`value <= limit`, for a caller that raises otherwise. Its guard is noted as required."""
    if not isinstance(value, Extent) and not isinstance(limit, Extent):
        return value <= limit
    question, answer = question_for(operator.lt, limit, value, frozenset())
    is_kept = bool(specialized(question) != answer)
    if is_kept and isinstance(question, Formula) and (assumed := assumptions()):
        assumed.required.add(question)
    return is_kept


def _terms(value: int) -> _Terms:
    return value.terms if isinstance(value, Extent) else {(): value}


def polynomial(terms: _Terms) -> int:
    terms = {factors: scale for factors, scale in terms.items() if scale}
    if not any(terms):
        return terms.get((), 0)
    return cast(int, interned(frozenset(terms.items()), lambda: _extent(terms)))


def _extent(terms: _Terms) -> Extent:
    is_users = any(factor.is_users for factors in terms for factor in factors)
    return UsersExtent(terms) if is_users else Extent(terms)


@_remembered
def _add(a: int, b: int, sign: int = 1) -> int:
    total = dict(_terms(a))
    for factors, scale in _terms(b).items():
        total[factors] = total.get(factors, 0) + sign * scale
    if len(total) > _MOST_TERMS:
        return computed(operator.add if sign > 0 else operator.sub, a, b)
    return polynomial(total)


def _subtract(a: int, b: int) -> int:
    return _add(a, b, -1)


@_remembered
def _multiply(a: int, b: int) -> int:
    product: Counter[tuple[Formula, ...]] = Counter()
    for ours, scale in _terms(a).items():
        for theirs, other in _terms(b).items():
            product[tuple(sorted(ours + theirs, key=lambda one: one.serial))] += scale * other
    if len(product) > _MOST_TERMS or max(map(len, product)) > _MOST_FACTORS:
        return computed(operator.mul, a, b)
    return polynomial(product)


def _rank(factors: tuple[Formula, ...]) -> tuple[int, list[int]]:
    return len(factors), [one.serial for one in factors]


@_remembered
def _split(a: int, b: int) -> tuple[int, int]:
    """A quotient and the rest, with `a == quotient * b + rest`. The rest need not be small."""
    scale = _terms(b)[divisor := max(_terms(b), key=_rank)]
    quotient: dict[tuple[Formula, ...], int] = {}
    for factors, coefficient in _terms(a).items():
        if Counter(divisor) <= Counter(factors) and not (coefficient % scale and factors):
            quotient[tuple((Counter(factors) - Counter(divisor)).elements())] = coefficient // scale
    rest = _subtract(a, _multiply(whole := polynomial(quotient), b))
    if len(_terms(b)) == 1 or _is_zero(rest):
        return whole, rest
    if max(map(_rank, _terms(rest))) >= max(map(_rank, _terms(a))):
        return 0, a
    more, left = _split(rest, b)  # Long division, which is of use only if it leaves nothing.
    return (whole + more, 0) if _is_zero(left) else (0, a)


def _divide(a: int, b: int) -> tuple[int, int]:
    if not b:
        raise ZeroDivisionError("integer division by zero")
    whole, rest = _split(a, b)
    if _is_zero(rest):
        return whole, 0
    if isinstance(b, Extent):
        if _is_implied(operator.eq, rest, b):
            return whole + 1, 0
        if _is_implied(operator.lt, -1, rest) and _is_implied(operator.lt, rest, b):
            return whole, rest
    elif b > 0 and all(scale < 0 for factors, scale in _terms(rest).items() if factors):
        quotient, remainder = divmod(b - 1 - rest, b)  # So `ceil_div` divides a positive number.
        return whole - quotient, b - 1 - remainder
    return whole + computed(operator.floordiv, *_unnested(rest, b)), computed(operator.mod, rest, b)


def _unnested(a: int, b: int) -> tuple[int, int]:
    """`(x // m + c) // b` is `(x + c * m) // (m * b)`, as after each stride of a network."""
    terms = dict(_terms(a))
    constant = terms.pop((), 0)
    match list(terms.items()), b:
        case [((Formula(function=operator.floordiv, arguments=(x, int(m))),), 1)], int():
            if m > 0 and 0 < m * b < 2**63:
                return x + constant * m, m * b
    return a, b


def _is_zero(value: int) -> bool:
    return not isinstance(value, Extent) and not value


@_remembered
def _relation(relation: Callable[[int, int], bool], a: int, b: int) -> tuple[Any, bool]:
    """What to ask in place of `a < b` or `a == b`, and the answer that makes it true.

    It compares a polynomial in lowest terms with a number, so that like questions are one guard.
    """
    terms, is_less = dict(_terms(_subtract(a, b))), relation is operator.lt
    constant, divisor = terms.pop((), 0), math.gcd(*terms.values())
    if not terms:
        return relation(constant, 0), True
    scale = divisor if terms[max(terms, key=_rank)] > 0 else -divisor
    subject = polynomial({factors: own // scale for factors, own in terms.items()})
    if not is_less:
        return not constant % scale and formula(relation, subject, -constant // scale), True
    bound = -(constant // divisor) if scale > 0 else constant // divisor + 1
    match list(terms):
        case [(Formula(function=operator.floordiv, arguments=(x, int(m))) as one,)] if m > 0:
            if one.depth <= SHALLOW and abs(bound * m) < 2**63:  # Bytecode has 64 bits.
                question, answer = _relation(relation, x, bound * m)
                return question, answer == (scale > 0)
    return formula(relation, subject, bound), scale > 0


def _narrowed(question: Any, known: Known) -> tuple[Any, bool]:
    """As `_relation`, but the answer itself if the bounds give it."""
    if not isinstance(question, Formula):
        return question, True
    subject, number = question.arguments
    low, high = _bounds(subject, known)
    if question.function is operator.lt:
        return question if low < number <= high else high < number, True
    if low == high or not low <= number <= high:
        return low == number, True
    if number in (low, high):  # A bound, unlike an inequality, answers later questions.
        pair = (subject, number + 1) if number == low else (number - 1, subject)
        return _relation(operator.lt, *pair)
    return question, True


@_remembered
def _bounds(value: int, known: Known) -> tuple[float, float]:
    """The least and the greatest value, or looser bounds. They spare most comparisons a guard.

    Each factor is written as its own lower bound and a surplus, and the products are multiplied
    out. Each of those then moves just one of the bounds away from the constant term.
    """
    learnt = dict(known).get(value, _UNBOUNDED)
    shifted: Counter[tuple[Formula, ...]] = Counter()
    for factors, scale in _terms(value).items():
        lows = [_factor_bounds(factor, known)[0] for factor in factors]
        if -math.inf in lows or len(factors) > _MOST_EXPANDED:
            return learnt
        for choice in itertools.product([False, True], repeat=len(factors)):
            weight = math.prod(itertools.compress(lows, map(operator.not_, choice)))
            shifted[tuple(itertools.compress(factors, choice))] += scale * int(weight)
    ends: list[float] = [shifted.pop((), 0)] * 2
    for factors, scale in shifted.items():
        widths = [high - low for low, high in (_factor_bounds(one, known) for one in factors)]
        if scale and all(widths):
            is_open = max(*widths, abs(scale)) > _LARGEST
            ends[scale > 0] += (
                (-1, 1)[scale > 0] * math.inf if is_open else scale * math.prod(widths)
            )
    return max(ends[0], learnt[0]), min(ends[1], learnt[1])


@_remembered
def _factor_bounds(factor: Formula, known: Known) -> tuple[float, float]:
    function, (low, high) = factor.function, _UNBOUNDED
    if function is unbound:
        low = SMALLEST_VARIABLE
    elif function in (min, max, operator.floordiv, operator.mod) and factor.depth <= SHALLOW:
        lows, highs = zip(*(_bounds(one, known) for one in factor.arguments), strict=True)
        if function in (min, max):
            low, high = function(lows), function(highs)
        elif function is operator.mod and lows[1] > 0:
            low, high = 0, highs[1] - 1
        elif lows[1] > 0 and lows[0] >= 0:
            low = 0 if highs[1] == math.inf else lows[0] // highs[1]
            high = high if highs[0] == math.inf else highs[0] // lows[1]
    learnt = dict(known).get(extent_of(factor), _UNBOUNDED)
    return max(low, learnt[0]), min(high, learnt[1])


@_remembered
def _substituted(value: int, factor: Formula, alias: int) -> int:
    if not isinstance(value, Extent) or factor not in value.operands:
        return value
    multiple, rest = _split(value, extent_of(factor))
    return _add(rest, _multiply(_substituted(multiple, factor, alias), alias))


@_remembered
def question_for(
    relation: Callable[[int, int], bool],
    a: int,
    b: int,
    known: Known,
    *aliases: tuple[Formula, int],
) -> tuple[Any, bool]:
    """What is left to ask, which may be a plain bool, and the answer that makes a relation true."""
    for factor, alias in aliases:
        a, b = _substituted(a, factor, alias), _substituted(b, factor, alias)
    question, answer = _relation(relation, a, b)
    narrower, its_answer = _narrowed(question, known)
    return narrower, answer == its_answer


def _facts() -> tuple[Any, ...]:
    return (assumed.known, *assumed.aliases) if (assumed := assumptions()) else (frozenset(),)


def _is_implied(relation: Callable[[int, int], bool], a: int, b: int) -> bool:
    return operator.is_(*question_for(relation, a, b, *_facts()))


def _holds(relation: Callable[[int, int], bool], a: int, b: int) -> bool:
    question, answer = question_for(relation, a, b, *_facts())
    value = specialized(question)
    if isinstance(question, Formula) and (assumed := assumptions()):
        learn(assumed, question, value)
    return bool(value == answer)


def learn(assumed: Assuming, question: Formula, value: bool) -> None:
    if question.function is operator.eq and not value:
        return
    subject, number = question.arguments
    low, high = _bounds(subject, assumed.known)
    bounds = (low, number - 1) if value else (number, high)
    if question.function is operator.eq:
        bounds = number, number
        lone = [(one[0], k) for one, k in subject.terms.items() if len(one) == abs(k) == 1]
        assumed.aliases += tuple((x, extent_of(x) - k * (subject - number)) for x, k in lone[:1])
    assumed.known = frozenset({**dict(assumed.known), subject: bounds}.items())


def _less(a: int, b: int) -> bool:
    return _holds(operator.lt, a, b)


def _equal(a: int, b: int) -> bool:
    return a is b or _holds(operator.eq, a, b)


def _method(
    plain: Callable[[Any, Any], Any],
    symbolic: Callable[[int, int], Any] | None = None,
    *,
    swaps: bool = False,
) -> Callable[[Any, Any], Any]:
    """An operator that stays symbolic with another integer, and otherwise takes the value."""

    def method(self: Any, other: Any) -> Any:
        function = symbolic
        if isinstance(other, np.integer):
            other = int(other)
        elif not isinstance(other, int | Extent | Number | np.generic | np.ndarray):
            return NotImplemented
        if function is None or not isinstance(other, int | Extent):
            function, self, other = plain, specialized(self), specialized(other)
        return function(other, self) if swaps else function(self, other)

    return method


class Extent(Expression):
    """A polynomial of formulas. It is hashed by identity, so it must not be sought in a set."""

    __slots__ = ("terms",)

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        super().__init__(itertools.chain(*terms))

    def evaluate(self, sizes: Sizes) -> int:
        total = 0
        for factors, term in self.terms.items():
            for factor in factors:
                term *= sizes[factor]  # noqa: PLW2901
            total += term
        return total

    def describe(self) -> str:
        def term(factors: tuple[Formula, ...], scale: int) -> str:
            words = [str(abs(scale))] * (abs(scale) != 1 or not factors)
            words += [one.describe() for one in factors]
            is_alone = len(words) == 1 and (scale > 0 or not factors)
            product = "*".join(f"({x})" if " " in x and not is_alone else x for x in words)
            return f"{'-' if scale < 0 else '+'} {product}"

        ordered = sorted(self.terms.items(), key=lambda item: (item[1] < 0, -len(item[0])))
        return " ".join(term(*item) for item in ordered).removeprefix("+ ")

    __add__ = __radd__ = _method(operator.add, _add)
    __mul__ = __rmul__ = _method(operator.mul, _multiply)
    __sub__ = _method(operator.sub, _subtract)
    __rsub__ = _method(operator.sub, _subtract, swaps=True)
    __floordiv__ = _method(operator.floordiv, lambda a, b: _divide(a, b)[0])
    __rfloordiv__ = _method(operator.floordiv, lambda a, b: _divide(a, b)[0], swaps=True)
    __mod__ = _method(operator.mod, lambda a, b: _divide(a, b)[1])
    __rmod__ = _method(operator.mod, lambda a, b: _divide(a, b)[1], swaps=True)
    __truediv__, __rtruediv__ = _method(operator.truediv), _method(operator.truediv, swaps=True)
    __pow__, __rpow__ = _method(operator.pow), _method(operator.pow, swaps=True)
    __lshift__, __rlshift__ = _method(operator.lshift), _method(operator.lshift, swaps=True)
    __rshift__, __rrshift__ = _method(operator.rshift), _method(operator.rshift, swaps=True)
    __and__ = __rand__ = _method(operator.and_)
    __or__ = __ror__ = _method(operator.or_)
    __xor__ = __rxor__ = _method(operator.xor)
    __divmod__ = _method(divmod, _divide)
    __rdivmod__ = _method(divmod, _divide, swaps=True)
    __lt__, __gt__ = _method(operator.lt, _less), _method(operator.lt, _less, swaps=True)
    __ge__ = _method(operator.ge, lambda a, b: not _less(a, b))
    __le__ = _method(operator.ge, lambda a, b: not _less(a, b), swaps=True)
    __eq__ = _method(operator.eq, _equal)
    __ne__ = _method(operator.ne, lambda a, b: not _equal(a, b))
    __hash__ = object.__hash__

    def __neg__(self) -> int:
        return _multiply(self, -1)

    def __pos__(self) -> Any:
        return self

    __trunc__ = __floor__ = __ceil__ = __pos__

    def __invert__(self) -> int:
        return -self - 1

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(self.__index__(), digits)

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return cast(int, specialized(self))

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.array(self.__index__(), dtype)

    def __format__(self, style: str) -> str:
        return format(self.__index__(), style) if style else repr(self)

    def __repr__(self) -> str:
        if (assumed := assumptions()) and self not in assumed.asked:
            assumed.printed.add(self)
        return repr(self.__index__()) if assumed else self.describe()


class UsersExtent(Disguised, Extent):
    """One that a user's function may meet. A model's are spared the cost of the disguise."""

    __slots__ = ()
    plain = Extent.__index__
