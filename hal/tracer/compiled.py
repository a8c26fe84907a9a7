"""One trace of a function as an executable, and that bound to a call's sizes."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hal.base import ArgumentError
from hal.core import Layout, Tensor
from hal.core.overlap import meeting, overlaps
from hal.core.trace import TRACE
from hal.graph import Graph, Symbol
from hal.lowering.graph_plan import GraphPlan
from hal.lowering.lowered import LoweredGraph
from hal.lowering.memory import plan_memory
from hal.ops.elementwise import Copy
from hal.passes.in_place import in_place
from hal.passes.pipeline import optimize
from hal.runtime.call import Call, Footprint, bounds_by_slot
from hal.runtime.callee import Callee
from hal.symbolic.expression import Assuming, Expression, Sizes
from hal.symbolic.scalar import Number
from hal.tracer.effects import Effects
from hal.tracer.signature import TraceSignature
from hal.tracer.trace import Trace
from hal.tracer.trees import flatten, unflatten

_NOTHING = Layout.dense(0, np.uint8)


class CompiledTrace:
    """A trace's executable. Its first slots are the caller's buffers, and each result has one."""

    effects: Effects | None = None
    """What a user's function assigns, which each call repeats."""

    def __init__(
        self,
        name: str,
        function: Callable[[list[Any]], Any],
        signature: TraceSignature,
        *,
        is_exact: bool = False,
    ) -> None:
        trace = Trace(name)
        with Assuming(Sizes(signature.variables)) as assumed:
            token = TRACE.set(trace)
            try:
                leaves: list[Any] = []
                arguments = signature.arguments(trace, is_exact=is_exact)
                self._structure = flatten(function(arguments), leaves)
                self._leaves = [_result(trace, leaf) for leaf in leaves]
                results = [*self._leaves, *(_result(trace, flag) for flag, _ in trace.flags)]
            finally:
                TRACE.reset(token)
            if trace.device is None:
                raise ArgumentError(f"{name} got no tensor; make one with device.tensor(array)")
            constants = trace.constants
            graph = in_place(optimize(_graph(trace, results), constants, owns_memory=False))
            memory = plan_memory(graph, results_apart=True)
            self._lowered = LoweredGraph(graph, memory, assumed.guards, constants)

        self._name, self._device = name, trace.device
        self._callee: Callee | None = None
        slots = {one: k for k, one in enumerate(trace.callers)}
        self._captured = [(slots[one], x) for one, x in trace.captured]
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        self._footprint = Footprint(
            arguments=len(signature.buffers),
            captured=list(dict.fromkeys(x.allocation for _, x in trace.captured)),
            reads=[slot for one, slot in slots.items() if one.is_read],
            writes=[slot for one, slot in slots.items() if one.is_written],
            scalars={k for k, x in enumerate(tensors) if x._is_scalar},
            errors=[message for _, message in trace.flags],
        )
        self._results = [str(k) for k, x in enumerate(results) if isinstance(x, Symbol)]

    def call(self, signature: TraceSignature) -> Call | None:
        """The trace bound to a call's sizes and numbers, or None if its guards refuse them."""
        variables, callee = signature.variables, self._callee
        values = tuple(variables.values())
        if not callee or not (registers := callee.executable.bytecode.run(values, {})):
            if not (sizes := Sizes(variables))[self._lowered.guards]:
                return None
            self._lowered.variants_for(sizes)
            executable = replace(self._lowered.assemble(arguments=variables), inputs={})
            callee = self._callee = Callee(
                self._device, executable, len(signature.numbers), GraphPlan
            )
            registers = executable.bytecode.run(values, {})
            assert registers
        footprint, own = self._footprint, dict[int, int]()
        for slot, nbytes, _ in callee.executable.needs:
            if not 0 <= slot < footprint.arguments + len(footprint.captured):
                own[slot] = max(own.get(slot, 0), registers[nbytes])
        views = map(callee.executable.outputs.__getitem__, self._results)
        results = [(cast(int, y.place), y.layout(registers)) for y in views]
        bounds = self._checked_bounds(signature) if footprint.writes else {}
        footprint = replace(footprint, own=own, results=results, bounds=bounds)
        return Call(callee, registers, footprint, values[: len(signature.extents)])

    def _checked_bounds(self, signature: TraceSignature) -> dict[int, tuple[int, int]]:
        """The bytes used in each slot. Raises if a written tensor overlaps one in another slot."""
        writes = set(self._footprint.writes)
        used = writes.union(self._footprint.reads)
        tensors = [pair for pair in (*signature.tensors, *self._captured) if pair[0] in used]
        spans = [(x.allocation, *x.bounds, slot in writes) for slot, x in tensors]
        bounds = bounds_by_slot(tensors, len(signature.buffers))
        for first, second in meeting(spans) if bounds else ():
            (slot, x), (other, y) = tensors[first], tensors[second]
            if slot != other and overlaps(x, y):
                raise ArgumentError(
                    f"{self._name} writes {(x if slot in writes else y).outline}, which overlaps "
                    f"another of its tensors in memory; pass both as views of one tensor"
                )
        return bounds

    def assembler(self, signature: TraceSignature) -> Callable[[list[Tensor]], Any] | None:
        """What builds the function's result from its tensors, or None if that is one tensor."""
        if self._structure is None and isinstance(self._leaves[0], Symbol):
            return None
        structure, sizes = self._structure, Sizes(signature.variables)
        leaves = [sizes[x] if isinstance(x, Expression) else x for x in self._leaves]

        def assemble(tensors: list[Tensor]) -> Any:
            results = iter(tensors)
            filled = (next(results) if isinstance(x, Symbol) else x for x in leaves)
            return unflatten(structure, filled)

        return assemble


def _result(trace: Trace, leaf: Any) -> Any:
    if not isinstance(leaf, Tensor | Expression | numbers.Number | np.generic | str | None):
        raise ArgumentError(
            f"{trace.name} returns a {type(leaf).__name__}; under hal.jit it may return tensors, "
            f"numbers and strings, also in tuples, lists and dicts"
        )
    if not isinstance(leaf, Tensor):
        return leaf.plain() if isinstance(leaf, Number) else leaf
    x = trace.owned(leaf)
    if not x.memory.is_callers and trace.read(x).storage.is_constant:
        x = trace.owned(trace.apply(Copy(), x))
    return x.symbol


def _graph(trace: Trace, leaves: Sequence[Any]) -> Graph:
    inputs = {str(k): Symbol(storage, _NOTHING) for k, storage in enumerate(trace.callers.values())}
    outputs = {str(k): x for k, x in enumerate(leaves) if isinstance(x, Symbol)}
    written = (memory for memory in trace.callers if memory.is_written)
    outputs |= {f"written {k}": Symbol(one.storage, _NOTHING) for k, one in enumerate(written)}
    return Graph(inputs, trace.builder.steps, outputs)
