"""The tensors of a graph, before they have memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hal.base import HALVES, Array, DType, as_dtype, is_float
from hal.core.layout import Index, Layout, Strided
from hal.symbolic.expression import Formula, deferred, formula, interned, is_concrete, memoized
from hal.symbolic.extent import computed

_SMALL_BYTES = 64


@dataclass(frozen=True, eq=False)
class Storage:
    """The memory behind symbols: an input, the result of a step, a constant, or a table."""

    nbytes: int
    contents: Array | None = None
    """A constant's elements, flat and in memory order."""
    formula: Formula | None = None
    """The same for a table, which the host computes from the sizes of the model's inputs."""

    @property
    def is_constant(self) -> bool:
        return self.contents is not None

    @property
    def is_on_host(self) -> bool:
        """Whether its elements are known before a run."""
        return self.contents is not None or self.formula is not None


@dataclass(frozen=True)
class Symbol(Strided):
    """A tensor of a graph being traced. Its shape is known; its value only if it is constant."""

    storage: Storage
    layout: Layout

    @classmethod
    def variable(cls, layout: Layout) -> Symbol:
        return cls(Storage(layout.nbytes), layout)

    @classmethod
    def constant(cls, value: ArrayLike) -> Symbol:
        """A constant that shares `value`'s memory if it can. Nobody may change that afterwards."""
        array = np.asarray(value)
        contents = np.require(array, as_dtype(array.dtype), ["C", "ALIGNED"]).ravel()
        return cls(Storage(contents.nbytes, contents), Layout.dense(array.shape, array.dtype))

    def with_layout(self, layout: Layout) -> Symbol:
        return Symbol(self.storage, layout)

    def __getitem__(self, index: Index) -> Symbol:
        parts = index if isinstance(index, tuple) else (index,)
        key = [":" if type(part) is slice and part == slice(None) else part for part in parts]
        if not all(part is None or part is ... or type(part) in (int, str) for part in key):
            return super().__getitem__(index)
        return Symbol(self.storage, _indexed(self.layout, *key))

    @property
    def is_fixed(self) -> bool:
        """Whether the symbol is a constant whose layout does not depend on the inputs' sizes."""
        return self.storage.is_constant and is_concrete(self.layout)

    @property
    def value(self) -> Array | None:
        """The elements of a constant, otherwise None."""
        contents = self.storage.contents
        return None if contents is None else _view(contents, self.layout)


def table(
    shape: Sequence[int], dtype: DTypeLike, function: Callable[..., ArrayLike], *arguments: Hashable
) -> Symbol:
    """What a pure function gives: a constant, or a table if an argument is an expression."""
    layout = Layout.dense(shape, dtype)
    flat: Any = deferred(_flat, layout.dtype, function, *arguments)
    if isinstance(flat, Formula):
        return Symbol(interned((flat, n := layout.nbytes), lambda: Storage(n, None, flat)), layout)
    return Symbol.constant(flat.reshape(layout.shape))


def shape_tensor(shape: Sequence[int], dtype: DTypeLike, extents: Sequence[int]) -> Symbol:
    """A tensor of integers that may be symbolic, and that `integers_in` gives back."""
    return table(shape, dtype, _listed, *extents)


@memoized
def integers_in(x: Symbol) -> tuple[int, ...] | None:
    """The elements of a small tensor in C order, if they are known before a run."""
    if not x.storage.is_on_host or not is_concrete(x.layout):
        return None
    if (flat := x.storage.formula) is None:
        return tuple(np.ravel(x.value).tolist())  # type: ignore[arg-type]
    start, end = (bound // x.dtype.itemsize for bound in x.layout.bounds)
    indices = Layout(x.shape, np.dtype(int), x.layout.element_strides, x.layout.offset - start)
    places = _view(np.arange(start, end), indices).ravel().tolist()
    _, function, *extents = flat.arguments
    if function is _listed:
        return tuple(extents[place] for place in places)
    return tuple(computed(np.ndarray.item, flat, place) for place in places)


def whole_numbers(x: Symbol) -> tuple[int, ...] | None:
    """As `integers_in`, and also for floats that are integers which their dtype holds exactly."""
    flat, numbers = x.storage.formula, integers_in(x)
    if numbers is None or not is_float(x.dtype):
        return numbers
    if x.dtype in HALVES or (flat and listed_in(x.storage) is None):
        return None
    limit = 2 ** (np.finfo(x.dtype).nmant + 1)
    if all(-limit < number < limit and not number % 1 for number in numbers):
        return numbers if flat else tuple(map(int, numbers))
    return None


def small_constant(x: Symbol) -> Hashable:
    """What makes a small constant the same as another, or None. Exporters repeat them a lot."""
    contents = x.storage.contents
    is_small = contents is not None and contents.nbytes <= _SMALL_BYTES
    return (contents.tobytes(), x.layout) if contents is not None and is_small else None


def listed_in(table: Storage) -> Sequence[int] | None:
    """A table's elements in memory order, if it was made by `shape_tensor`."""
    assert table.formula
    _, function, *elements = table.formula.arguments
    return elements if function is _listed else None


def formula_for(x: Symbol) -> Formula:
    """For the elements of a constant or a table."""
    flat = x.storage.formula or formula(getattr, x.storage, "contents")
    layout = x.layout
    numbers = (layout.offset, *layout.shape, *layout.element_strides)
    return formula(_strided, flat, layout.dtype, *numbers)


@memoized
def _indexed(layout: Layout, *parts: Any) -> Layout:
    return layout.indexed(tuple(slice(None) if part == ":" else part for part in parts))


def _strided(flat: Array, dtype: DType, offset: int, *numbers: int) -> Array:
    rank = len(numbers) // 2
    return _view(flat, Layout(numbers[:rank], dtype, numbers[rank:], offset))


def _view(flat: Array, layout: Layout) -> Array:
    return layout.view_of(flat.view(np.uint8))


def _flat(dtype: DType, function: Callable[..., ArrayLike], *arguments: object) -> Array:
    with np.errstate(all="ignore"):
        return np.ravel(np.asarray(function(*arguments), dtype))


def _listed(*numbers: int) -> tuple[int, ...]:
    return numbers
