"""Following a model's nodes with the input shapes known, to get a graph."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import (
    ArgumentError,
    ModelError,
    StateError,
    UnsupportedError,
    holding,
)
from hal.core.guard import Guard, blaming
from hal.core.layout import CHANNELS_LAST, Layout
from hal.core.onnx_rule import OnnxNode
from hal.core.operator import Operator
from hal.core.symbol import Symbol
from hal.function import limits
from hal.function.constants import Constants
from hal.function.graph import Check, Graph, Step
from hal.function.model import Model, Node
from hal.ops.elementwise import Copy
from hal.ops.filters import Sliding

_SMALL_FOLD, _FOLD_GROWTH = 2**20, 16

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


class _Tracer:
    def __init__(
        self,
        constants: Constants,
        budget: limits.FoldingBudget,
        channels_last: bool,
        values: Lookup,
    ) -> None:
        self._budget = budget
        self.steps: list[Step] = []
        self.checks: list[Check] = []
        self.assumed: dict[str, Array] = {}
        self._constants, self._channels_last, self._values = constants, channels_last, values
        self._nodes: tuple[Node, ...] = ()
        self._names: dict[Symbol | None, str] = {}

    def lower(self, node: Node, symbols: Mapping[str, Symbol]) -> dict[str, Symbol]:
        inputs = tuple(symbols[name] if name else None for name in node.inputs)
        self._nodes, self._names = (node,), dict(zip(inputs, node.inputs, strict=True))
        traced = OnnxNode(node.opset, node.attributes, inputs, self, len(node.outputs))
        with holding("its tables"), np.errstate(all="ignore"):
            lowered = node.rule.lower(traced)
        self._nodes = ()
        outputs = lowered if isinstance(lowered, tuple) else (lowered,)
        if unserved := [name for name in node.outputs[len(outputs) :] if name]:
            raise UnsupportedError(f'its optional output "{unserved[0]}" is not supported')
        for output in outputs:
            limits.check_shape(output.shape, "its result")
        return dict(zip(node.outputs, outputs, strict=False))

    def apply(self, operator: Operator, *inputs: Symbol) -> tuple[Symbol, ...]:
        layouts = operator.output_layouts([symbol.layout for symbol in inputs])
        if operator.makes_images and self._channels_last:
            layouts = tuple(Layout.dense(one.shape, one.dtype, CHANNELS_LAST) for one in layouts)
        return self._fold_or_add(operator, inputs, layouts)

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        layout = x.layout.reshaped(shape)
        return x.with_layout(layout) if layout else self.reshape(self.contiguous(x), shape)

    def value(self, x: Symbol) -> Array:
        self.reserve(x.size)
        if x.value is not None:
            return x.value
        if x not in self._names:
            raise ArgumentError("a rule may ask only for the values of its node's own inputs")
        deciding = len(self.assumed.keys() | {self._names[x]})
        limits.check_count(deciding, limits.MOST_DECIDING, "shapes that follow from inputs' values")
        value = self.assumed[self._names[x]] = self._values(self._names[x])
        return value

    def check(self, x: Symbol, verify: Callable[[Array], None]) -> None:
        if x.value is not None:
            verify(self.value(x))
        else:
            self.checks.append(Check(self._nodes[0].label, x, verify))

    def reserve(self, elements: int) -> None:
        self._budget.spend(elements)

    def contiguous(self, x: Symbol) -> Symbol:
        if x.layout.is_contiguous:
            return x
        return self._fold_or_add(Copy(), (x,), (Layout.dense(x.shape, x.dtype),))[0]

    def _fold_or_add(
        self, operator: Operator, inputs: tuple[Symbol, ...], layouts: Sequence[Layout]
    ) -> tuple[Symbol, ...]:
        if (work := _folding_work(operator, inputs, layouts)) is None:
            outputs = tuple(map(Symbol.variable, layouts))
            self.steps.append(Step(self._nodes, operator, inputs, outputs))
            return outputs
        self.reserve(work)
        results = functools.cache(lambda: operator.evaluate(*(np.asarray(x.value) for x in inputs)))

        def result(number: int) -> Array:
            return results()[number]

        return tuple(
            self._constants.fold((operator, inputs, k), layout, functools.partial(result, k))
            for k, layout in enumerate(layouts)
        )


def _folding_work(
    operator: Operator, inputs: Sequence[Symbol], layouts: Sequence[Layout]
) -> int | None:
    """The elements that the reference would handle, or None if the device should do the work.

    It should where that is far more than the inputs store, as a broadcast can make it. Nor do the
    sizes tell what the reference of a filter costs, which pads the whole image.
    """
    slides = operator.makes_images or isinstance(operator, Sliding)
    if slides or any(x.storage.contents is None for x in inputs):
        return None
    given = [x.layout for x in inputs]
    work = sum(limits.volume(one.shape) for one in (*given, *layouts))
    work += operator.operations(*given) or 0
    return work if work <= max(_SMALL_FOLD, _FOLD_GROWTH * limits.stored_elements(inputs)) else None
