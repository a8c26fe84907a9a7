"""A file's nested graphs, with its local functions expanded and no name used twice."""

from __future__ import annotations

import heapq
import itertools
from collections import ChainMap, Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import onnx

from hal.base import ModelError
from hal.graph import limits
from hal.onnx.file import CONSTANT, Kind, ModelFile, kind_of

_MOST_NAMED = 10  # Of the nodes in a cycle.


@dataclass(frozen=True)
class FileNode:
    number: int
    proto: onnx.NodeProto
    """The node's message, with its graphs left empty."""
    graphs: Mapping[str, FileGraph] = field(default_factory=dict)

    @property
    def label(self) -> str:
        name = f'"{self.proto.name}"' if self.proto.name else f"number {self.number}"
        return f"node {name} ({self.proto.op_type})"

    @property
    def reads(self) -> Iterator[str]:
        """The names that the node and its graphs read."""
        yield from self.proto.input
        for graph in self.graphs.values():
            yield from itertools.chain(graph.outputs, *(node.reads for node in graph.nodes))


@dataclass(frozen=True)
class FileGraph:
    proto: onnx.GraphProto
    inputs: Sequence[str]
    outputs: Sequence[str]
    weights: Mapping[str, onnx.TensorProto]
    nodes: Sequence[FileNode]

    def every_node(self) -> Iterator[FileNode]:
        for node in self.nodes:
            yield node
            for graph in node.graphs.values():
                yield from graph.every_node()

    def running_order(self) -> list[FileNode]:
        """The nodes in an order in which they can run: the file's own, as far as possible."""
        makers = {y: k for k, node in enumerate(self.nodes) for y in node.proto.output if y}
        sorter: TopologicalSorter[int] = TopologicalSorter()
        for number, node in enumerate(self.nodes):
            sorter.add(number, *(makers[name] for name in node.reads if name in makers))
        try:
            sorter.prepare()
        except CycleError as error:
            cycle = [self.nodes[number].label for number in error.args[1]]
            if len(cycle) > _MOST_NAMED + 2:
                cycle[_MOST_NAMED:-1] = [f"{len(cycle) - _MOST_NAMED - 1:,} more nodes"]
            raise ModelError(f"the model has a cycle: {' -> '.join(cycle)}") from None
        order: list[int] = []
        ready: list[int] = []
        while sorter.is_active():
            for number in sorter.get_ready():
                heapq.heappush(ready, number)
            order.append(heapq.heappop(ready))
            sorter.done(order[-1])
        return [self.nodes[number] for number in order]

    def usage(self, rules: Container[Kind]) -> list[Usage]:
        """The operator types, by name."""
        return sorted(
            Usage(".".join(map(str, filter(None, kind))), count, kind in rules or kind == CONSTANT)
            for kind, count in Counter(kind_of(one.proto) for one in self.every_node()).items()
        )


class Usage(NamedTuple):
    operator: str
    nodes: int
    is_known: bool


class _Scope(NamedTuple):
    names: Mapping[str, str]
    references: Mapping[str, onnx.AttributeProto]
    """The attributes of the call that a function's body is expanded for."""
    prefix: str = ""
    depth: int = 0


def unfold(file: ModelFile, rules: Container[Kind]) -> FileGraph:
    """The main graph keeps its names. A function that has a rule is not expanded."""
    graph = file.proto.graph
    functions = {
        (one.domain, one.name, one.overload): one
        for one in file.proto.functions
        if (one.domain, one.name) not in rules
    }
    own = [*(x.name for x in graph.input), *(x.name for x in graph.initializer)]
    names = {name: name for name in (*own, *_results(graph.node))}
    unfolder, scope = Unfolder(functions, names, len(graph.node)), _Scope(names, {})
    nodes = [x for k, node in enumerate(graph.node) for x in unfolder.nodes(node, scope, k)]
    inputs, outputs = ([x.name for x in some] for some in (graph.input, graph.output))
    return FileGraph(graph, inputs, outputs, {x.name: x for x in graph.initializer}, nodes)


class Unfolder:
    def __init__(
        self,
        functions: Mapping[tuple[str, str, str], onnx.FunctionProto],
        taken: Iterable[str] = (),
        first_number: int = 0,
    ) -> None:
        self._functions, self._taken, self._count = functions, Counter(list(taken)), first_number

    def nodes(
        self, node: onnx.NodeProto, scope: _Scope, number: int | None = None
    ) -> Iterator[FileNode]:
        """The node under its new names, or the body of the function that it calls."""
        if number is None:
            number, self._count = self._count, self._count + 1
            limits.check_count(self._count, limits.MOST_NODES, "nodes")
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if not (scope.depth or function or any(one.HasField("g") for one in node.attribute)):
            yield FileNode(number, node)
            return
        limits.check_count(scope.depth, limits.MOST_NESTING, "levels of graphs and functions")
        own = onnx.NodeProto(op_type=str(node.op_type), domain=str(node.domain))
        own.name = node.name and f"{scope.prefix}{node.name}"
        own.input.extend(_renamed(node.input, scope))
        own.output.extend(_renamed(node.output, scope))
        graphs = {}
        for stated in node.attribute:
            given = scope.references.get(stated.ref_attr_name) if stated.ref_attr_name else stated
            if given and given.HasField("g") and not function:
                graphs[stated.name] = self._graph(given.g, scope)
                own.attribute.add(name=stated.name, type=given.type, g=onnx.GraphProto(name="_"))
            elif given:
                own.attribute.append(given)
                own.attribute[-1].name = stated.name
        if function:
            yield from self.call(own, function, function.attribute_proto, scope.depth)
        else:
            yield FileNode(number, own, graphs)

    def call(
        self,
        node: onnx.NodeProto,
        function: onnx.FunctionProto,
        defaults: Iterable[onnx.AttributeProto],
        depth: int = 0,
    ) -> Iterator[FileNode]:
        """The function's body, between the node's inputs and its outputs."""
        if len(node.input) > len(function.input) or len(node.output) > len(function.output):
            raise ModelError(f"a call of {function.name} has more inputs or outputs than it does")
        prefix = f"{node.name or next(filter(None, node.output), function.name)}/"
        names = dict(itertools.zip_longest(function.input, node.input, fillvalue=""))
        names |= {name: self._fresh(prefix + name) for name in _results(function.node)}
        references = {one.name: one for one in (*defaults, *node.attribute)}
        scope = _Scope(names, references, prefix, depth + 1)
        for inner in function.node:
            yield from self.nodes(inner, scope)
        for formal, actual in zip(function.output, node.output, strict=False):
            if actual:
                alias = onnx.helper.make_node("Identity", _renamed([formal], scope), [actual])
                yield from self.nodes(alias, _Scope({}, {}))

    def _graph(self, graph: onnx.GraphProto, outer: _Scope) -> FileGraph:
        inputs, stored = [x.name for x in graph.input], [x.name for x in graph.initializer]
        own = dict.fromkeys((*inputs, *stored, *_results(graph.node)))
        names = ChainMap({name: self._fresh(f"{outer.prefix}{name}") for name in own}, outer.names)  # type: ignore[arg-type]
        scope = outer._replace(names=names, depth=outer.depth + 1)
        return FileGraph(
            graph,
            _renamed(inputs, scope),
            _renamed([y.name for y in graph.output], scope),
            dict(zip(_renamed(stored, scope), graph.initializer, strict=True)),
            [one for node in graph.node for one in self.nodes(node, scope)],
        )

    def _fresh(self, name: str) -> str:
        self._taken[name] += 1
        return name if self._taken[name] == 1 else self._fresh(f"{name}#{self._taken[name]}")


def _results(nodes: Iterable[onnx.NodeProto]) -> list[str]:
    return [name for node in nodes for name in node.output if name]


def _renamed(names: Sequence[str], scope: _Scope) -> list[str]:
    for name in names:
        if name and name not in scope.names:
            raise ModelError(f'a node reads "{name}", which nothing produces')
    return [name and str(scope.names[name]) for name in names]
