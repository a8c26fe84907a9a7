"""A model as it was imported."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hal.base import cached_property
from hal.graph import Field, OnnxRule, Origin
from hal.graph.interface import Interface, check_name
from hal.onnx.plugin import built_in_rules
from hal.passes.precision import MixedPrecision


@dataclass(frozen=True, eq=False)
class Node(Origin):
    rule: OnnxRule
    opset: int
    attributes: Mapping[str, Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    serialized: bytes
    """The bytes of the `NodeProto`. The object itself would keep the whole file in memory."""
    unlisted: frozenset[str] = frozenset()
    """The attributes that are refused unless the rule reads them."""

    @property
    def graphs(self) -> list[InnerGraph]:
        return [one for one in self.attributes.values() if type(one) is InnerGraph]

    @property
    def captures(self) -> tuple[str, ...]:
        """What its graphs read from outside, constants included."""
        return tuple(dict.fromkeys(name for graph in self.graphs for name in graph.captures))

    @property
    def reads(self) -> tuple[str, ...]:
        return (*filter(None, self.inputs), *self.captures)

    @property
    def names(self) -> tuple[str, ...]:
        """The node's outputs, and the tensors inside its graphs."""
        return (*filter(None, self.outputs), *(x for graph in self.graphs for x in graph.names))


@dataclass(frozen=True, eq=False)
class InnerGraph:
    """A branch, or a loop's body. Its constants are among the model's."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    declared: tuple[Field | None, ...]
    """The outputs' types, where the file has them."""
    vectors: tuple[str, ...] = ()
    """The inputs that are declared with one axis, as a loop's counter may be."""

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys((*self.inputs, *(name for one in self.nodes for name in one.names)))

    @cached_property
    def captures(self) -> list[str]:
        read = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return [name for name in dict.fromkeys(read) if name not in self.names]


def every_node(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for graph in node.graphs:
            yield from every_node(graph.nodes)


@dataclass(frozen=True)
class Model(Interface):
    nodes: tuple[Node, ...]
    """In an order in which each can run."""
    keep_float32: tuple[str, ...] = ()
    """Nodes, each by its name or by an output's."""
    stamps: Mapping[Path, object] | None = None
    """The stamp of each of the model's files, as it was when the file was read."""

    @cached_property
    def mixed_precision(self) -> MixedPrecision:
        nodes = list(every_node(self.nodes)) if self.keep_float32 else []
        numbers = {name: node.number for node in nodes for name in node.outputs if name}
        numbers |= {node.name: node.number for node in nodes if node.name}
        for name in self.keep_float32:
            check_name("node", name, numbers)
        return MixedPrecision(self.precision, frozenset(numbers[x] for x in self.keep_float32))

    @cached_property
    def takes_symbolic_extents(self) -> bool:
        """A plugin's rules were promised plain integers."""
        own = set(map(id, built_in_rules()))
        return all(id(node.rule) in own for node in every_node(self.nodes))

    def nodes_behind(self, *names: str) -> list[Node]:
        """The nodes that some tensors are computed by, in order."""
        needed, nodes = set(names), []
        for node in reversed(self.nodes):
            if needed.intersection(node.names):
                needed.update(node.reads)
                nodes.append(node)
        return nodes[::-1]

    @property
    def computed(self) -> list[str]:
        """The names of the tensors that nodes compute, in nested graphs too."""
        return [name for node in self.nodes for name in node.names]

    @property
    def tensor_names(self) -> list[str]:
        return [*self.feedable, *self.constants, *self.computed]
