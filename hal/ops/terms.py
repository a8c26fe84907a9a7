"""Operators that are small graphs of other operators."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np

from hal.base import HALVES, Array, DType, is_float
from hal.core import Layout, Operator
from hal.ops.elementwise import Cast
from hal.symbolic.expression import memoized

T = TypeVar("T")
Line = tuple[Any, Operator, Sequence[Any]]
"""A result, and the operator and the arguments that give it."""
_SINGLE = np.dtype(np.float32)


@dataclass(frozen=True)
class Term:
    """An operator with one output, on earlier values. The inputs are numbered first."""

    operator: Operator
    arguments: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Composite(Operator):
    terms: tuple[Term, ...]
    results: tuple[int, ...]
    """The values that are its outputs."""

    @classmethod
    def of(
        cls, inputs: Sequence[T], lines: Iterable[Line], results: Iterable[T], **options: Any
    ) -> Self:
        """The operator for a program whose values have any names."""
        numbers, terms = {x: k for k, x in enumerate(inputs)}, list[Term]()
        for result, operator, arguments in lines:
            terms.append(Term(operator, tuple([numbers[x] for x in arguments])))
            numbers[result] = len(inputs) + len(terms) - 1
        return cls(terms=tuple(terms), results=tuple(numbers[y] for y in results), **options)

    def values(self, inputs: Sequence[T], apply: Callable[[Operator, list[T]], T]) -> list[T]:
        """The inputs, and then what `apply` gives for each term's operator and arguments."""
        values = list(inputs)
        for term in self.terms:
            values.append(apply(term.operator, [values[k] for k in term.arguments]))
        return values

    def layouts(self, inputs: Sequence[Layout]) -> list[Layout]:
        """The layouts of the inputs, and then of each term's result."""
        return self.values(inputs, lambda operator, given: _result(operator, *given))

    def infer(self, *inputs: Layout) -> tuple[Layout, ...]:
        layouts = self.layouts(inputs)
        return tuple(layouts[k] for k in self.results)

    def reference(self, *inputs: Array) -> tuple[Array, ...]:
        values = self.values(inputs, _exact)
        return tuple(values[k] for k in self.results)

    def evaluate(self, *inputs: Array) -> tuple[Array, ...]:
        """Each value is rounded to its own dtype, as on a device: a floor may follow."""
        given = list(map(Layout.like, inputs))
        computed = [
            x.astype(one.dtype) for x, one in zip(inputs, self.layouts(given), strict=False)
        ]
        values = self.values(computed, lambda operator, own: operator.evaluate(*own)[0])
        pairs = zip(self.results, self.output_layouts(given), strict=True)
        with np.errstate(over="ignore"):
            return tuple(values[k].astype(layout.dtype) for k, layout in pairs)


@memoized
def _result(operator: Operator, *inputs: Layout) -> Layout:
    return operator.output_layouts(inputs)[0]


def _exact(operator: Operator, inputs: list[Array]) -> Array:
    (result,) = operator.exact(*inputs)
    gives_floats = isinstance(operator, Cast) and is_float(np.dtype(operator.to))
    return result.astype(float) if gives_floats else result


def at_least_single(layout: Layout) -> Layout:
    return replace(layout, dtype=_SINGLE) if layout.dtype in HALVES else layout


def computed_as(dtype: DType) -> DType:
    return _SINGLE if dtype in HALVES else dtype
