"""A model taken apart, so that each node can be given any inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hal.base import Array, ErrorBoundary, FileError, blaming
from hal.builder.constants import Constants
from hal.core import CHANNELS_LAST, Layout, Queue
from hal.graph import Graph, Step, Symbol
from hal.lowering.graph_plan import plan_of
from hal.onnx.model import Model, Node
from hal.onnx.rules.sequences import ON_ANYTHING, ON_SEQUENCES
from hal.onnx.segments import Continuation
from hal.onnx.tracing import Tracer
from hal.validation.expectation import Expectation, Values, evaluated, expect

Lookup: TypeAlias = Callable[[str], Array | None]


@dataclass(frozen=True)
class Method:
    """How a device computes a node."""

    kernel: str
    """The names of the node's kernels, separated by commas."""
    error_factor: float
    error_reach: int


@dataclass(frozen=True)
class Layer:
    """One node as a graph of its own, with nothing fused."""

    node: Node
    weights: Mapping[str, Symbol]
    """The node's constant inputs."""
    graph: Graph

    def expected(self, tensors: Mapping[str, Array], reach: int) -> dict[str, Expectation]:
        inputs, outputs = Values(), self.graph.outputs
        for name, symbol in self.graph.inputs.items():
            inputs[symbol] = tensors[name]
        expectations = expect(self.graph.steps, inputs, list(outputs.values()), reach)
        return dict(zip(outputs, expectations, strict=True))

    def run(
        self, queue: Queue, constants: Constants, *tensors: Mapping[str, Array]
    ) -> tuple[Method, list[dict[str, Array]]]:
        """How a device computes the node, and the outputs for each of these sets of tensors."""
        with blaming(self.node.label), ErrorBoundary(queue.device.info.spec):
            plan = plan_of(self.graph, constants, queue)
            results = [plan.run({name: one[name] for name in self.graph.inputs}) for one in tensors]
        pairs = zip(self.graph.steps, plan.kernels, strict=True)
        kernels = [kernel for step, kernel in pairs if step.nodes]
        names = ", ".join(kernel.name for kernel in kernels) or "a view"
        factor = max((kernel.error_factor for kernel in kernels), default=1)
        return Method(names, factor, max((one.error_reach for one in kernels), default=0)), results


class Layers:
    """The nodes that an evaluation runs, apart from those that fold away.

    Images lie in memory as in the device's real plan. `lookup` has the evaluation's tensors, and is
    asked only about control flow and values that decide a shape.
    """

    def __init__(
        self, model: Model, feeds: Mapping[str, Array], constants: Constants, lookup: Lookup
    ) -> None:
        self._constants, self._lookup = constants, lookup
        self._known = {name: x for name, x in model.constants.items() if name not in feeds}
        self._layouts = {name: self._stored(feed) for name, feed in feeds.items()}
        self.given: dict[str, Array] = {}
        """What no layer computes, such as the inputs of a loop's last trip, and its outputs."""
        with ErrorBoundary(constants.device.info.spec):
            self.layers = list(self._of(model.nodes))

    def _of(self, nodes: Iterable[Node]) -> Iterator[Layer]:
        for node in nodes:
            for graph in node.graphs:
                if any(self._lookup(name) is not None for name in graph.names):
                    self._take(graph.inputs)
                    yield from self._of(graph.nodes)
            has_tensors = all(x in self._known or x in self._layouts for x in node.reads)
            if node.graphs or not has_tensors or node.rule in (*ON_SEQUENCES, *ON_ANYTHING[1:]):
                self._take(filter(None, node.outputs))
            elif layer := self._layer(node):
                yield layer

    def _layer(self, node: Node) -> Layer | None:
        weights = {name: self._known[name] for name in node.inputs if name in self._known}
        inputs = {x: Symbol.variable(self._layouts[x]) for x in node.inputs if x in self._layouts}

        def oracle(steps: Sequence[Step], wanted: Symbol) -> Array:
            values = Values()
            for name, symbol in inputs.items():
                if (value := self._lookup(name)) is None:
                    raise FileError(f'the recording is damaged: it has no "{name}"')
                values[symbol] = value
            needed = Graph({}, steps, {"": wanted}).pruned().steps
            return evaluated(needed, values)[wanted].astype(wanted.dtype)

        outputs = list(filter(None, node.outputs))
        tracer = Tracer(Continuation([node], weights, outputs), self._constants, oracle)
        graph, segment = tracer.segment(inputs)
        if segment.rest:  # The node's function body has a loop.
            self._take(outputs)
            return None
        for name, symbol in graph.outputs.items():
            if symbol.value is None:
                self._layouts[name] = self._stored(symbol)
            else:
                self._known[name] = symbol
        return Layer(node, weights, graph) if any(y in self._layouts for y in outputs) else None

    def _take(self, names: Iterable[str]) -> None:
        for name in names:
            if (value := self._lookup(name)) is not None:
                self.given[name], self._layouts[name] = value, self._stored(value)

    def _stored(self, like: Array | Symbol) -> Layout:
        is_image = self._constants.device.prefers_channels_last and like.ndim == 4
        return Layout.dense(like.shape, like.dtype, CHANNELS_LAST if is_image else None)
