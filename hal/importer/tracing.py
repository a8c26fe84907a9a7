"""Following a model's nodes to get a graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import (
    ArgumentError,
    ModelError,
    StateError,
    UnsupportedError,
    allocating,
)
from hal.core.expression import deferred, is_concrete, specialized
from hal.core.guard import Guard, blaming
from hal.core.layout import Layout
from hal.core.onnx_rule import OnnxNode
from hal.core.symbol import Symbol, formula_for
from hal.graph import limits
from hal.graph.builder import GraphBuilder
from hal.graph.constants import Constants
from hal.graph.graph import Check, Graph
from hal.importer.model import Model, Node

Lookup: TypeAlias = Callable[[str], Array]
"""The elements of a named tensor in the evaluation that a graph is traced for."""


class UndecidedError(StateError):
    """A shape follows from the values of inputs that have not been given."""


def no_values(name: str) -> Array:
    raise UndecidedError(f'its shape follows from the values in "{name}"; evaluate the model first')


def trace(
    model: Model,
    layouts: Mapping[str, Layout],
    constants: Constants,
    only: str | None = None,
    values: Lookup = no_values,
) -> Graph:
    """The graph of a whole model, with images in the order that the constants' device prefers.

    Its outputs are the model's, or the one tensor that `only` names.
    """
    graph = trace_nodes(
        model.nodes if only is None else model.nodes_behind(only),
        model.constants,
        layouts,
        [field.name for field in model.outputs] if only is None else [only],
        constants,
        channels_last=constants.device.prefers_channels_last,
        values=values,
    )
    for field in model.outputs if only is None else ():
        if (dtype := graph.outputs[field.name].dtype) != field.dtype:
            raise ModelError(f'the output "{field.name}" is {dtype}, but is declared {field.dtype}')
    return graph


def trace_nodes(
    nodes: Sequence[Node],
    weights: Mapping[str, Symbol],
    layouts: Mapping[str, Layout],
    outputs: Sequence[str],
    constants: Constants,
    *,
    channels_last: bool = False,
    values: Lookup = no_values,
) -> Graph:
    """Shape arithmetic and all else that is constant is computed here, and leaves no step."""
    tracer = _Tracer(constants, limits.FoldingBudget(weights.values()), channels_last, values)
    for name, layout in layouts.items():
        limits.check_shape(layout.shape, f'the input "{name}"')
    inputs = {name: Symbol.variable(layout) for name, layout in layouts.items()}
    symbols = {**weights, **inputs}
    for node in nodes:
        with blaming(node.label), Guard(constants.device.info.spec, "its rule"):
            symbols.update(tracer.lower(node, symbols))
    results = {name: tracer.contiguous(symbols[name]) for name in outputs}
    return Graph(inputs, tracer.steps, results, tracer.checks, tracer.assumed)


class _Tracer(GraphBuilder):
    def __init__(
        self,
        constants: Constants,
        budget: limits.FoldingBudget,
        channels_last: bool,
        values: Lookup,
    ) -> None:
        super().__init__(constants, budget, channels_last)
        self.checks: list[Check] = []
        self.assumed: dict[str, Array] = {}
        self._values = values
        self._node: Node | None = None
        self._inputs: tuple[Symbol | None, ...] = ()

    def lower(self, node: Node, symbols: Mapping[str, Symbol]) -> dict[str, Symbol]:
        inputs = tuple(symbols[name] if name else None for name in node.inputs)
        self.nodes, self._node, self._inputs = (node,), node, inputs
        traced = OnnxNode(node.opset, node.attributes, inputs, self, len(node.outputs))
        with allocating("its tables"), np.errstate(all="ignore"):
            lowered = node.rule.lower(traced)
        self.nodes = ()
        outputs = lowered if isinstance(lowered, tuple) else (lowered,)
        if unserved := [name for name in node.outputs[len(outputs) :] if name]:
            raise UnsupportedError(f'its optional output "{unserved[0]}" is not supported')
        for output in outputs:
            limits.check_shape(output.shape, "its result")
        return dict(zip(node.outputs, outputs, strict=False))

    def value(self, x: Symbol) -> Array:
        self.reserve(x.size)
        if x.storage.is_on_host:
            return _fixed_value(x)
        if self._node is None or x not in self._inputs:
            raise ArgumentError("a rule may ask only for the values of its node's own inputs")
        name = self._node.inputs[self._inputs.index(x)]
        count = len(self.assumed.keys() | {name})
        limits.check_count(count, limits.MOST_DETERMINING, "shapes that follow from inputs' values")
        value = self.assumed[name] = self._values(name)
        return value

    def check(self, x: Symbol, verify: Callable[[Array], None]) -> None:
        if x.storage.is_constant and is_concrete(x.layout):
            verify(self.value(x))
        else:
            self.checks.append(Check(self.nodes[0].label, x, verify))


def _fixed_value(x: Symbol) -> Array:
    """The elements of a constant, or of a table, which then become a guard."""
    if x.storage.is_constant:
        return np.asarray(x.value)
    contents = specialized(deferred(np.ndarray.tobytes, formula_for(x)))
    return np.frombuffer(contents, x.dtype).reshape(x.shape)
