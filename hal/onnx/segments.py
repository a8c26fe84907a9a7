"""A model is traced in segments. One ends where the host has to see values, or to run a node."""

from __future__ import annotations

import operator
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from hal.graph import Graph, limits
from hal.graph.interface import UndecidedError
from hal.graph.symbol import Storage, Symbol, small_constant
from hal.onnx.model import InnerGraph, Model, Node
from hal.onnx.rules import control
from hal.symbolic.expression import is_concrete

_BLIND_TO_VALUES = ("OptionalHasElement", "SequenceLength", "Shape", "Size")


class Held(NamedTuple):
    """A sequence that the host holds, and whose length no trace knows."""

    name: str


Value: TypeAlias = Symbol | list[Symbol] | Held | None
"""None is an empty optional, or what a branch that was not taken would have given."""
Recipes: TypeAlias = dict[Any, tuple[Symbol, ...]]
"""The results of steps, each under its operator followed by its inputs."""


@dataclass(frozen=True, eq=False)
class Continuation:
    """All that tracing needs to begin, or to go on."""

    nodes: Sequence[Node]
    values: Mapping[str, Value]
    outputs: Sequence[str]
    wanted: Symbol | None = None
    """The tensor whose elements tracing waits for."""
    read_back: Mapping[Symbol, Symbol] = field(default_factory=dict)
    """The elements of each tensor that tracing has waited for, as a table."""
    caches: Mapping[Symbol, int] = field(default_factory=dict)
    """The inputs that may yet be appended to in place, and along which axis."""
    appended: Collection[Symbol] = ()
    """The caches that have grown."""
    recipes: Recipes = field(default_factory=dict)
    """The steps that lead from `values` to the tensors that were read back."""
    depth: int = 0
    """How many segments precede it."""
    only: tuple[str, ...] | None = None
    """The tensors that are computed in place of the model's outputs."""

    @classmethod
    def of(cls, model: Model, only: tuple[str, ...] | None = None) -> Continuation:
        if only is None:
            return cls(model.nodes, model.constants, [one.name for one in model.outputs])
        return cls(model.nodes_behind(*only), model.constants, only, only=only)

    def identity(self, slots: Mapping[Storage, int]) -> Hashable:
        """Equal for two continuations from which tracing would go on alike."""
        numbers: dict[Storage, int] = {}

        def known_as(x: Any) -> Hashable:
            if type(x) in (list, tuple):
                return tuple(map(known_as, x))
            if not isinstance(x, Symbol):
                return x  # type: ignore[no-any-return]
            if (storage := x.storage).is_on_host:
                return small_constant(x) or x
            number = numbers.setdefault(storage, len(numbers))
            return number, slots.get(storage), storage.nbytes, x.layout

        values = sorted(self.values.items(), key=operator.itemgetter(0))
        tables = [list(one.items()) for one in (self.recipes, self.read_back, self.caches)]
        nodes = tuple((x.number, x.serialized, x.inputs, x.outputs) for x in self.nodes)
        state = known_as([values, tables, self.wanted, list(self.appended), list(self.outputs)])
        return self.only, self.depth, nodes, state


@dataclass(frozen=True, eq=False)
class Segment:
    """What follows a graph's run."""

    exports: Mapping[str, Value]
    """What the host takes: the last outputs, what `node` reads, or the tensor that `rest` wants."""
    rest: Continuation | None = None
    node: Node | None = None
    """A node that the host runs before `rest`."""
    bodies: Mapping[InnerGraph, Continuation] = field(default_factory=dict)
    """Where each of its graphs begins. Their outputs are followed by any that are to be read."""

    def undecided(self) -> UndecidedError:
        name = next(iter(self.exports), "")
        return UndecidedError(
            f'its shape follows from the values in "{name}"; evaluate the model first'
        )


Traced: TypeAlias = tuple[Graph, Segment]


def check_segments(count: int) -> None:
    limits.check_count(count, limits.MOST_SEGMENTS, "shapes that follow from values")


def foreseen_segments(nodes: Iterable[Node], inputs: Iterable[str]) -> int:
    """The ends that show without tracing: loops, and conditions on the inputs' values."""
    varying, conditions, loops = set(inputs), set[str](), 0
    for node in nodes:
        loops += node.rule in control.LOOPS
        if node.rule is control.branching and node.inputs[0] in varying:
            conditions.add(node.inputs[0])
        if node.kind not in _BLIND_TO_VALUES and not varying.isdisjoint(node.reads):
            varying.update(node.outputs)
    return loops + len(conditions)


def tensors_in(values: Mapping[str, Value]) -> Iterator[tuple[str, Symbol]]:
    """The tensors, also inside sequences, by the names that they have as a graph's outputs."""
    for name, value in values.items():
        if isinstance(value, Symbol):
            yield name, value
        elif isinstance(value, list):
            yield from ((item_name(name, k), x) for k, x in enumerate(value))


def item_name(sequence: str, position: int) -> str:
    return f"{sequence}\0{position}"  # So that no name is the model's.


def recipes_behind(x: Symbol, known: Recipes, live: Collection[Storage]) -> Recipes | None:
    """The recipes that compute `x` from the live storages, or None if `x` needs others."""
    producers = {y.storage: recipe for recipe, results in known.items() for y in results}
    found: Recipes = {}
    pending = [x.storage]
    for storage in pending:
        if not (storage.is_on_host or storage in live):
            if (recipe := producers.get(storage)) is None:
                return None
            if recipe not in found:
                found[recipe] = tuple(map(afresh, known[recipe]))
                pending += [one.storage for one in recipe if isinstance(one, Symbol)]
    return found


def afresh(x: Any) -> Any:
    """A layout remembers its order and bounds, which would escape a later segment's guards."""
    if isinstance(x, list):
        return list(map(afresh, x))
    is_symbolic = isinstance(x, Symbol) and not is_concrete(x.layout)
    return x.with_layout(replace(x.layout)) if is_symbolic else x


def resident(values: Mapping[str, Value]) -> dict[Storage, Symbol]:
    """The tensors among `values` that lie on the device."""
    return {x.storage: x for _, x in tensors_in(values) if not x.storage.is_on_host}
