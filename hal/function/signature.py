"""The key of a compiled segment: its inputs' symbolic shapes, or the values read back."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hal.base import DType
from hal.core import Layout, cache_layout
from hal.graph import Field
from hal.graph.symbol import Symbol, shape_tensor, table
from hal.onnx.segments import Held, Value
from hal.runtime.arguments import Arguments
from hal.symbolic.expression import Sizes, sizes_of, variable
from hal.symbolic.extent import SMALLEST_VARIABLE, extent_of


class _Negated(NamedTuple):
    variable: str


class _Input(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class Signature:
    """`Arguments`, with a variable for each extent that the model leaves open and for each integer
    that was read back. A string names a variable.

    Two extents are one variable only if the model gives them one name and they are equal.
    """

    key: Any
    numbers: tuple[int | str | bytes | _Negated, ...]
    sizes: Sizes
    tensors: tuple[_Input, ...] = ()
    others: tuple[tuple[str, Held | None], ...] = ()
    """The inputs that are sequences or empty optionals."""
    opaque: str | None = None
    """The variable that is a string of bytes, if there is one."""

    @classmethod
    def of_inputs(
        cls,
        arguments: Arguments,
        caches: Mapping[str, int],
        fields: Mapping[str, Field],
        earlier: Mapping[str, Any],
        is_symbolic: bool,
    ) -> Signature:
        kinds: Any = arguments.key
        others = tuple((x[0], None if x[1] else Held(x[0])) for x in kinds if len(x) == 2)
        kinds = [x for x in kinds if len(x) == 3]
        kinds += [(name, fields[name].dtype, len(fields[name].shape or ())) for name in caches]
        extents, tensors, values = iter(arguments.numbers), [], dict[str, int]()
        taken = () if fields else earlier  # A later segment's inputs are not the model's.

        def labelled(label: int | str) -> int | str:
            extent = next(extents)
            if not is_symbolic or extent < SMALLEST_VARIABLE or isinstance(label, int):
                return int(extent)
            while label in taken or values.setdefault(label, extent) != extent:
                label += "'"
            return label

        for name, dtype, rank in kinds:
            stated = fields[name].shape if name in fields else None
            labels = variable_names(name, stated or (None,) * rank)
            tensors.append(_Input(name, dtype, tuple(map(labelled, labels))))
        numbers = tuple(extent for x in tensors for extent in x.shape)
        order = {name: k for k, name in enumerate(fields)}
        tensors.sort(key=lambda x: order.get(x.name, len(order)))
        return cls(arguments.key, numbers, sizes_of({**earlier, **values}), tuple(tensors), others)

    @classmethod
    def of_values(
        cls, arguments: Arguments, label: str, earlier: Mapping[str, Any], is_symbolic: bool
    ) -> Signature:
        values: dict[str, Any] = {}

        def named(position: int, number: int | bytes) -> int | str | bytes | _Negated:
            if is_symbolic and isinstance(number, bytes):
                values[label] = number
                return label
            if isinstance(number, bytes) or not is_symbolic or abs(number) < SMALLEST_VARIABLE:
                return number
            values[name := f"{label}[{position}]"] = abs(number)
            return name if number > 0 else _Negated(name)

        numbers = tuple(itertools.starmap(named, enumerate(arguments.numbers)))
        opaque = label if label in values else None
        return cls(arguments.key, numbers, sizes_of({**earlier, **values}), opaque=opaque)

    @property
    def pattern(self) -> Hashable:
        """Calls with equal patterns share a graph, if its guards hold."""
        return self.key, self.numbers

    @property
    def arguments(self) -> list[Any]:
        """The numbers as constants and expressions."""
        return [variable(self.opaque)] if self.opaque else list(map(_symbolic, self.numbers))

    def inputs(self, caches: Mapping[str, int]) -> dict[str, Value]:
        """`caches` has the growing axis of each input that is one."""
        names = dict.fromkeys(x for x in self.numbers if isinstance(x, str) and self.tensors)
        for a, b in itertools.combinations(names, 2) if any("'" in x for x in names) else ():
            if a.rstrip("'") == b.rstrip("'"):  # They are two variables only while they differ.
                bool(_symbolic(a) == _symbolic(b))

        def symbol(x: _Input) -> Symbol:
            shape = tuple(map(_symbolic, x.shape))
            if x.name in caches:
                return Symbol.variable(cache_layout(shape, x.dtype, caches[x.name]))
            return Symbol.variable(Layout.dense(shape, x.dtype))

        return {**{x.name: symbol(x) for x in self.tensors}, **dict(self.others)}

    def read_back(self, dtype: DType) -> Symbol:
        """The tensor whose elements these arguments are."""
        if self.opaque or any(isinstance(x, bytes) for x in self.numbers):
            return table(self.key, dtype, np.frombuffer, *self.arguments, dtype)
        return shape_tensor(self.key, dtype, self.arguments)


def variable_names(name: str, shape: Sequence[int | str | None]) -> list[int | str]:
    """An input's declared shape, with a name for each extent that has none."""
    return [f"{name}[{k}]" if x is None else x for k, x in enumerate(shape)]


def _symbolic(number: Any) -> Any:
    if isinstance(number, _Negated):
        return -_symbolic(number.variable)
    return extent_of(variable(number)) if isinstance(number, str) else number
