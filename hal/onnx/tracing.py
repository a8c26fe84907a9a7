"""Following a model's nodes to get a graph."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from hal.base import Array, ErrorBoundary, ModelError, UnsupportedError, allocating, blaming
from hal.builder.constants import Constants
from hal.builder.sharing import SharingBuilder
from hal.core import KernelOperator, Operator
from hal.graph import OnnxNode, limits
from hal.graph.graph import Check, Graph, Step
from hal.graph.symbol import Symbol, formula_for
from hal.onnx.attributes import Watched, refuse
from hal.onnx.inlining import branch_nodes, function_nodes
from hal.onnx.model import Node
from hal.onnx.rules import control, sequences
from hal.onnx.segments import (
    Continuation,
    Held,
    Segment,
    Traced,
    Value,
    afresh,
    check_segments,
    recipes_behind,
    resident,
    tensors_in,
)
from hal.ops.movement import Concat
from hal.passes.appending import Append
from hal.symbolic.expression import deferred, is_concrete, specialized
from hal.symbolic.integers import as_axis

Oracle: TypeAlias = Callable[[Sequence[Step], Symbol], Array]
"""Gives a tensor's elements from the steps so far, so that no segment has to end for them."""


class _Unknown(BaseException):
    """A rule needs the elements of a tensor that the device computes."""

    def __init__(self, wanted: Symbol) -> None:
        self.wanted = wanted


class Tracer(SharingBuilder):
    """Shape arithmetic and all else that is constant is computed here, and leaves no step."""

    def __init__(
        self, start: Continuation, constants: Constants, oracle: Oracle | None = None
    ) -> None:
        budget = limits.FoldingBudget(x for _, x in tensors_in(start.values))
        channels_last = constants.device.prefers_channels_last
        super().__init__(constants, budget, channels_last, start.recipes, resident(start.values))
        self._start, self._oracle, self._checks = start, oracle, list[Check]()
        self._values: dict[str, Value] = {name: afresh(x) for name, x in start.values.items()}
        self._read_back, self._caches = dict(start.read_back), dict(start.caches)
        self._appended, self._pending = list(start.appended), deque(start.nodes)

    def segment(self, inputs: Mapping[str, Value], elements: Symbol | None = None) -> Traced:
        """`inputs` are fed to the graph. `elements` are those that the start waits for."""
        self._inputs = dict(tensors_in(inputs))
        for name, x in self._inputs.items():
            limits.check_shape(x.shape, f'the input "{name}"')
        self._values.update(inputs)
        if self._start.wanted and elements:
            self._read_back[self._start.wanted] = elements
        while self._pending:
            node = self._pending.popleft()
            with blaming(node.label), ErrorBoundary(self.constants.device.info.spec, "its rule"):
                try:
                    self._follow(node)
                except _Unknown as unknown:
                    return self._waiting(node, unknown.wanted)
                except control.OnHost:
                    return self._leaving(node)
        return self._ending({name: self._values.get(name) for name in self._start.outputs})

    def lower(self, node: Node, inputs: Sequence[Any]) -> tuple[Any, ...]:
        attributes = Watched(node.attributes, node.unlisted) if node.unlisted else node.attributes
        traced = OnnxNode(node.opset, attributes, tuple(inputs), self, len(node.outputs))
        self.nodes = (node,)
        with allocating("its tables"), np.errstate(all="ignore"):
            lowered = node.rule.lower(traced)
        self.nodes = ()
        if isinstance(attributes, Watched):
            refuse(attributes.unread)
        outputs = lowered if type(lowered) is tuple else (lowered,)
        if unserved := [name for name in node.outputs[len(outputs) :] if name]:
            raise UnsupportedError(f'its optional output "{unserved[0]}" is not supported')
        for output in outputs:
            if isinstance(output, Symbol):
                limits.check_shape(output.shape, "its result")
        return outputs

    def apply(self, operator: Operator, *inputs: Symbol) -> tuple[Symbol, ...]:
        if self._caches and type(operator) is Concat:
            axis = as_axis(operator.axis, inputs[0].ndim)
            if self._caches.get(inputs[0]) == axis:
                del self._caches[inputs[0]]
                self._appended += (results := super().apply(Append(axis=axis), *inputs))
                return results
        return super().apply(operator, *inputs)

    def on_host(self, x: Symbol) -> Symbol:
        if x.storage.is_on_host:
            return x
        self.reserve(x.size)
        if self._oracle:
            return Symbol.constant(self._oracle(self.steps, x))
        if x not in self._read_back:
            raise _Unknown(x)
        return self._read_back[x]

    def value(self, x: Symbol) -> Array:
        self.reserve(x.size)
        return _fixed_value(self.on_host(x))

    def check(self, x: Symbol, verify: Callable[[Array], None]) -> None:
        if x.storage.is_constant and is_concrete(x.layout):
            verify(self.value(x))
        else:
            self._checks.append(Check(self.nodes[0].label, x, verify))

    def _follow(self, node: Node) -> None:
        inputs = [self._values[name] if name else None for name in node.inputs]
        if not all(x is None or type(x) is Symbol for x in inputs):
            _check_sequences(node, inputs)
        if self._read_back:
            inputs = [self._read_back.get(x, x) if type(x) is Symbol else x for x in inputs]
        try:
            self._values.update(zip(node.outputs, self.lower(node, inputs), strict=False))
        except control.Inline as inline:
            if inline.attribute:
                nodes = branch_nodes(node, node.attributes[inline.attribute])
            else:
                rules = self.constants.device.registry.onnx_rules
                nodes, constants = function_nodes(node, inputs, rules)  # type: ignore[arg-type]
                self._values.update(constants)
            self._pending.extendleft(nodes[::-1])

    def _waiting(self, node: Node, wanted: Symbol) -> Traced:
        """The next segment begins with the same node."""
        self._pending.appendleft(node)
        list(map(specialized, wanted.shape))  # What is read back has no symbolic shape.
        names = (name for name in node.inputs if self._values.get(name) is wanted)
        return self._ending({next(names, node.inputs[0]): wanted}, self._rest(wanted))

    def _leaving(self, node: Node) -> Traced:
        captured = {name: self._values[name] for name in node.captures}
        weights = {name: x for name, x in captured.items() if _is_weight(x)}
        bodies = {
            graph: Continuation(
                graph.nodes,
                weights,
                [*graph.outputs, *(name for name in self._start.outputs if name in graph.names)],
                only=self._start.only,
            )
            for graph in node.graphs
        }
        names = [*filter(None, node.inputs), *(name for name in captured if name not in weights)]
        graph, segment = self._ending({name: self._values[name] for name in names}, self._rest())
        return graph, replace(segment, node=node, bodies=bodies)

    def _rest(self, wanted: Symbol | None = None) -> Continuation:
        """Nothing is carried on that is not needed, so that different paths can meet again."""
        start = self._start
        check_segments(start.depth + 1)
        names = {*start.outputs, *(name for node in self._pending for name in node.reads)}
        values = {name: x for name, x in self._values.items() if name in names}
        live, read_back = resident(values), dict[Symbol, Symbol]()
        recipes = (wanted and recipes_behind(wanted, self.results, live)) or {}
        # The node is traced again, but a sort or the like need not run again.
        costly = [y for (one, *_), y in recipes.items() if isinstance(one, KernelOperator)]
        values |= {f"\0costly {k}": list(results) for k, results in enumerate(costly)}
        is_same_node = bool(self._pending) and self._pending[0] is start.nodes[0]
        named = {x for _, x in tensors_in(values)} if self._read_back else ()
        for x, elements in self._read_back.items():
            own = recipes_behind(x, start.recipes, live)
            # A node that is traced again must find all that it has read so far, or it never ends.
            if own is not None and (own or is_same_node or x in named):
                recipes, read_back[x] = recipes | own, afresh(elements)
        return replace(
            start,
            nodes=tuple(self._pending),
            values=values,
            wanted=wanted,
            read_back=read_back,
            caches={x: axis for x, axis in self._caches.items() if x.storage in live},
            appended=[x for x in self._appended if x.storage in live],
            recipes=recipes,
            depth=start.depth + 1,
        )

    def _ending(self, exports: Mapping[str, Value], rest: Continuation | None = None) -> Traced:
        self.nodes, caches = (), set(self._appended)
        outputs = {n: y if y in caches else self.contiguous(y) for n, y in tensors_in(exports)}
        kept = list(resident(dict(sorted(rest.values.items()))).values()) if rest else []
        graph = Graph(self._inputs, self.steps, outputs, self._checks, kept, caches)
        return graph, Segment(exports, rest)


def _check_sequences(node: Node, inputs: Sequence[Value]) -> None:
    if node.rule in sequences.ON_SEQUENCES:
        if not all(x is None or type(x) is Symbol for x in inputs[1:]):
            raise ModelError("only its first input may be a sequence")
        if type(inputs[0]) is Held:
            raise control.OnHost
    elif node.rule not in (*sequences.ON_ANYTHING, *control.LOOPS):
        raise ModelError("it takes tensors, but is given a sequence")


def _is_weight(x: Value) -> bool:
    return isinstance(x, Symbol) and x.storage.is_constant and is_concrete(x.layout)


def _fixed_value(x: Symbol) -> Array:
    """The elements of a constant, or of a table, which then become a guard."""
    if x.storage.is_constant:
        return np.asarray(x.value)
    if x.dtype.kind == "b" and is_concrete(x.layout) and x.size == 1:  # Two outcomes at most.
        return np.full(x.shape, specialized(deferred(np.ndarray.item, formula_for(x))))
    contents = specialized(deferred(np.ndarray.tobytes, formula_for(x)))
    return np.frombuffer(contents, x.dtype).reshape(x.shape)
