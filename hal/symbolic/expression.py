"""Values that follow from the sizes of a model's inputs, and are computed once those are known."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeAlias, TypeVar, cast
from weakref import WeakValueDictionary

from hal.base import Lock

P = ParamSpec("P")
T = TypeVar("T")
SHALLOW = 24  # Deeper expressions are neither evaluated by recursion nor spelt out.
Known: TypeAlias = frozenset[tuple[Any, tuple[float, float]]]
"""The least and the greatest value that the guards so far leave to some extents."""


class Expression:
    """It is immutable and hashed by identity. Equal expressions are the same object."""

    __slots__ = ("__weakref__", "depth", "is_users", "operands")

    def __init__(self, operands: Iterable[Expression] = ()) -> None:
        self.operands = tuple(operands)
        self.depth: int = 1 + max((one.depth for one in self.operands), default=0)
        self.is_users: bool = any([one.is_users for one in self.operands])  # noqa: C419
        """Whether it follows from an argument of a user's function, whose code may meet it."""

    def evaluate(self, sizes: Sizes) -> Any:
        raise NotImplementedError

    def describe(self) -> str:
        raise NotImplementedError


class Formula(Expression):
    """A call of a pure function, whose arguments may be expressions."""

    __slots__ = ("_places", "arguments", "function", "serial")

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments, self.serial = function, arguments, next(_serials)
        self._places = [k for k, one in enumerate(arguments) if isinstance(one, Expression)]
        super().__init__(arguments[place] for place in self._places)

    def evaluate(self, sizes: Sizes) -> Any:
        arguments = list(self.arguments)
        for place in self._places:
            arguments[place] = sizes[arguments[place]]
        return self.function(*arguments)

    def describe(self) -> str:
        name = self.function.__name__.strip("_")
        if self.function is unbound:
            return str(self.arguments[0])
        if self.depth > SHALLOW or not all(isinstance(x, int | Expression) for x in self.arguments):
            return f"{name}(...)"
        words = list(map(describe, self.arguments))
        if name in _SIGNS:
            return _SIGNS[name].join(f"({x})" if " " in x or "*" in x else x for x in words)
        return f"{name}({', '.join(words)})"


class Guards(Expression):
    """Whether some expressions have given values. Each may rely on those before it."""

    __slots__ = ("expected",)

    def __init__(self, expected: tuple[tuple[Expression, Any], ...]) -> None:
        self.expected = expected
        super().__init__()

    @classmethod
    def of(cls, pairs: Iterable[tuple[Expression, Any]]) -> Guards:
        """Of the bounds on one side of a value, only the tightest is kept."""
        kept: dict[Hashable, tuple[Any, Any]] = {}
        for expression, value in pairs:
            match expression:
                case Formula(function=operator.lt, arguments=(subject, bound)):
                    earlier, _ = kept.setdefault((subject, value), (expression, value))
                    if (bound < earlier.arguments[1]) == value:
                        kept[subject, value] = (expression, value)
                case _:
                    kept[expression] = (expression, value)
        expected = tuple(kept.values())
        return interned(("guards", expected), lambda: cls(expected))

    def evaluate(self, sizes: Sizes) -> bool:
        return all(sizes[expression] == value for expression, value in self.expected)

    def conditions(self) -> list[str]:
        def condition(expression: Expression, value: object) -> str:
            match expression:
                case Formula(function=operator.lt | operator.eq as function, arguments=(a, b)):
                    sign = ("<", ">=") if function is operator.lt else ("==", "!=")
                    return f"{describe(a)} {sign[not value]} {b}"
            return f"{expression.describe()} == {value!r:.60}"

        return list(itertools.starmap(condition, self.expected))


class Sizes(dict[Expression, Any]):
    """The value of every expression, for given values of the variables. Each is computed once."""

    def __missing__(self, expression: Expression) -> Any:
        pending = [*expression.operands] if expression.depth > SHALLOW else []
        while pending:
            if deep := [x for x in pending[-1].operands if x.depth > SHALLOW and x not in self]:
                pending += deep
            elif (ready := pending.pop()) not in self:
                self[ready] = ready.evaluate(self)
        value = self[expression] = expression.evaluate(self)
        return value

    def concrete(self, whole: T) -> T:
        """An expression's value, or a copy of a tuple or a dataclass that has none left inside."""
        if isinstance(whole, Expression):
            return cast(T, self[whole])
        return whole if type(whole) is int else _rebuilt(whole, self.concrete)


class Assuming:
    """Meanwhile expressions have these values, and each that code depends on becomes a guard.

    So whatever the code builds is right for all sizes at which the guards hold.
    """

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.asked: dict[Expression, Any] = {}
        self.required: set[Expression] = set()
        """The guards that are limits: at their other outcome the code only raises."""
        self.printed: set[Expression] = set()
        """The guards that were first asked for a text, which is most often an error's."""
        self.known: Known = frozenset()
        self.aliases: tuple[tuple[Formula, int], ...] = ()
        """Formulas that a guard has found equal to an extent, which replaces them in questions."""
        self.results: dict[Hashable, Any] = {}

    def __enter__(self) -> Assuming:
        self._token = _assuming.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _assuming.reset(self._token)

    @property
    def guards(self) -> Guards:
        return Guards.of(self.asked.items())


def variable(name: str) -> Formula:
    return formula(unbound, name)


def sizes_of(variables: Mapping[str, Any]) -> Sizes:
    return Sizes({variable(name): value for name, value in variables.items()})


def users_variable(name: str) -> Formula:
    (found := variable(f"user's {name}")).is_users = True
    return found


def formula(function: Callable[..., Any], *arguments: Hashable) -> Formula:
    return interned((function, *arguments), lambda: Formula(function, arguments))


def deferred(function: Callable[..., T], *arguments: Hashable) -> T:
    """The function's result, or a formula for it if an argument is an expression."""
    if any(isinstance(one, Expression) for one in arguments):
        return cast(T, formula(function, *arguments))
    return function(*arguments)


def specialized(value: T) -> T:
    """An expression's value, which becomes a guard. Anything else stays as it is."""
    if not isinstance(value, Expression):
        return value
    assuming = _assuming.get()
    assuming.asked[value] = known = assuming.sizes[value]
    return cast(T, known)


def hint(value: T) -> T:
    """An expression's present value, with no guard. Only what cannot change a result may use it."""
    return cast(T, _assuming.get().sizes[value]) if isinstance(value, Expression) else value


def memoized(function: Callable[P, T]) -> Callable[P, T]:
    """For a pure function of positional arguments, which a model's layers call alike many times.

    Results are kept within one `Assuming`, which has the guards of the first call.
    """

    @functools.wraps(function)
    def call(*arguments: P.args, **_: P.kwargs) -> T:
        if (assuming := _assuming.get(None)) is None:
            return function(*arguments, **_)
        key = (function, *arguments)
        try:
            result = assuming.results.get(key, key)
        except TypeError:  # A plugin's operator may have a list among its options.
            return function(*arguments, **_)
        if result is key:
            result = assuming.results[key] = function(*arguments, **_)
        return result  # type: ignore[no-any-return]

    return call


def assumptions() -> Assuming | None:
    return _assuming.get(None)


def is_concrete(whole: object) -> bool:
    """Whether there is no expression in a value, a tuple or a dataclass."""
    pending = [whole]
    for one in pending:
        if type(one) is not int:
            if isinstance(one, Expression):
                return False
            pending += _parts(one)
    return True


def describe(value: object) -> str:
    return value.describe() if isinstance(value, Expression) else str(value)


def interned(key: Hashable, make: Callable[[], T]) -> T:
    with _interning:
        found = _interned.get(key)
        return cast(T, _interned.setdefault(key, make()) if found is None else found)


def unbound(name: str) -> int:
    raise LookupError(f"the extent {name} has no value")


def _parts(whole: object) -> Sequence[Any]:
    if isinstance(whole, tuple):
        return whole
    return [getattr(whole, name) for name in _field_names(cast(Hashable, type(whole)))]


@functools.lru_cache(maxsize=1024)
def _field_names(kind: Any) -> list[str]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field.name for field in fields if field.init]


def _rebuilt(whole: Any, change: Callable[[Any], Any]) -> Any:
    old = _parts(whole)
    new = [part if type(part) is int else change(part) for part in old]
    if all(map(operator.is_, old, new)):
        return whole
    if isinstance(whole, tuple):
        return getattr(whole, "_make", tuple)(new)
    names = _field_names(cast(Hashable, type(whole)))
    return dataclasses.replace(whole, **dict(zip(names, new, strict=True)))


_SIGNS = {"floordiv": " // ", "mod": " % ", "mul": " * "}
_serials = itertools.count()
_interned: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
_interning = Lock()
_assuming: ContextVar[Assuming] = ContextVar("assuming")
