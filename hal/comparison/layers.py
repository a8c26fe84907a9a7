"""A model taken apart, so that each node can be given any inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hal.core.dtypes import Array
from hal.core.expression import Sizes
from hal.core.guard import blaming
from hal.core.kernel import Kernel
from hal.core.layout import CHANNELS_LAST, Layout
from hal.core.queue import Queue
from hal.core.symbol import Symbol
from hal.function.compiling import compile_graph
from hal.graph.constants import Constants
from hal.graph.graph import Graph
from hal.importer.model import Model, Node
from hal.importer.tracing import Lookup, trace_nodes
from hal.runtime.instance import Instance
from hal.validation.expectation import Expectation, Values, expect


@dataclass(frozen=True)
class Layer:
    """One node as a graph of its own, with nothing fused."""

    node: Node
    weights: Mapping[str, Symbol]
    """Its inputs that are constant."""
    graph: Graph

    def expected(self, tensors: Mapping[str, Array], reach: int) -> dict[str, Expectation]:
        inputs, outputs = Values(), self.graph.outputs
        for name, symbol in self.graph.inputs.items():
            inputs[symbol] = tensors[name]
        expectations = expect(self.graph.steps, inputs, list(outputs.values()), reach)
        return dict(zip(outputs, expectations, strict=True))


def layers_of(
    model: Model, feeds: Mapping[str, Array], constants: Constants, values: Lookup
) -> Iterator[Layer]:
    """Images lie in memory as in the device's real plan. Nodes that fold away are left out."""
    channels_last = constants.device.prefers_channels_last

    def stored(like: Array | Symbol) -> Layout:
        order = CHANNELS_LAST if channels_last and like.ndim == 4 else None
        return Layout.dense(like.shape, like.dtype, order)

    known = {name: symbol for name, symbol in model.constants.items() if name not in feeds}
    layouts = {name: stored(feed) for name, feed in feeds.items()}
    for node in model.nodes:
        weights = {name: known[name] for name in node.inputs if name in known}
        inputs = {name: layouts[name] for name in node.inputs if name in layouts}
        outputs = list(filter(None, node.outputs))
        graph = trace_nodes(
            [node], weights, inputs, outputs, constants, channels_last=channels_last, values=values
        )
        for name, symbol in graph.outputs.items():
            if symbol.value is None:
                layouts[name] = stored(symbol)
            else:
                known[name] = symbol
        if any(name in layouts for name in outputs):
            yield Layer(node, weights, graph)


@dataclass(frozen=True)
class Method:
    """How a device computes a node."""

    kernel: str
    """Those of its steps, separated by commas."""
    error_factor: float
    error_reach: int

    @classmethod
    def of(cls, kernels: list[Kernel]) -> "Method":
        names = ", ".join(kernel.name for kernel in kernels) or "a view"
        factor = max((kernel.error_factor for kernel in kernels), default=1)
        return cls(names, factor, max((kernel.error_reach for kernel in kernels), default=0))


class LayerPlan:
    def __init__(self, layer: Layer, queue: Queue, constants: Constants) -> None:
        self._plan = Instance(queue).bind(compile_graph(layer.graph, constants), Sizes())
        self._layer = layer
        pairs = zip(layer.graph.steps, self._plan.kernels, strict=True)
        self.method = Method.of([kernel for step, kernel in pairs if step.nodes])

    def outputs_for(self, tensors: Mapping[str, Array]) -> dict[str, Array]:
        with blaming(self._layer.node.label):
            return self._plan.run({name: tensors[name] for name in self._layer.graph.inputs})
