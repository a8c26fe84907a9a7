"""Writes to existing memory, which the other passes see as new storages.

A step that updates a tensor reads its old storage and gives a new one, so that each storage has one
producer and steps can be fused and moved freely. This last pass makes both the same memory again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from hal.base import Array
from hal.core import Layout, Operator
from hal.graph import Graph, Step, Storage, Symbol
from hal.ops.elementwise import Copy


class Updating(Operator):
    updates: tuple[int, ...]
    """For each of a step's last inputs, the output that takes its memory over."""


class Assign(Updating):
    """Writes the first input over the second, a view. The rest of that storage stays as it is."""

    name, updates = "hal_assign", (0,)

    def infer(self, value: Layout, old: Layout) -> Layout:
        return value

    def reference(self, value: Array, old: Array) -> Array:
        return value


def in_place(graph: Graph) -> Graph:
    plan = _Plan(graph)
    steps = [one for step in graph.steps for one in plan.expanded(step)]
    renamed = [step.with_symbols(partial(plan.renamed, saved)) for step, saved in steps]
    outputs = {name: plan.renamed({}, y) for name, y in graph.outputs.items()}
    return replace(graph, steps=renamed, outputs=outputs) if plan.memory else graph


class _Plan:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.positions = graph, {step: k for k, step in enumerate(graph.steps)}
        self.memory: dict[Storage, Storage] = {}
        self._saved: defaultdict[Step, dict[Storage, Storage]] = defaultdict(dict)
        """For a step that comes too late to read a storage, the copy that it reads."""

    def renamed(self, saved: dict[Storage, Storage], x: Symbol) -> Symbol:
        return Symbol(saved.get(x.storage) or self.memory.get(x.storage, x.storage), x.layout)

    def expanded(self, step: Step) -> list[tuple[Step, dict[Storage, Storage]]]:
        if not isinstance(operator := step.operator, Updating):
            return [(step, self._saved[step])]
        count = len(step.inputs) - len(operator.updates)
        own, copies = replace(step, inputs=step.inputs[:count]), []
        for old, number in zip(step.inputs[count:], operator.updates, strict=True):
            memory = self.memory.get(old.storage, old.storage)
            self.memory[step.outputs[number].storage] = memory
            late = self._readers_after(step, old.storage)
            views = [x for one in (own, *late) for x in one.reads]
            if views := [x for x in views if x.storage is old.storage and x.size]:
                copies.append(copy := _copy_of(views, step))
                for reader in (step, *late):
                    self._saved[reader][old.storage] = copy.outputs[0].storage
            elif isinstance(operator, Assign) and self._can_write_directly(step):
                self.memory[step.inputs[0].storage] = memory
                return []
        own = replace(own, operator=Copy()) if isinstance(operator, Assign) else own
        return [*((copy, {}) for copy in copies), (own, self._saved[step])]

    def _readers_after(self, step: Step, storage: Storage) -> list[Step]:
        readers = filter(None, self.graph.readers[storage])
        return [one for one in readers if self.positions[one] > self.positions[step]]

    def _can_write_directly(self, assign: Step) -> bool:
        """Whether the step that computes the value can put it in its place."""
        value, old = assign.inputs
        writer, maker = map(self.graph.producers.get, (value.storage, old.storage))
        assert writer
        if maker and self.positions[maker] >= self.positions[writer]:
            return False
        (written,) = (y for y in writer.outputs if y.storage is value.storage)
        is_pointwise = writer.operator.is_elementwise and not writer.epilogue
        return self._readers_after(writer, old.storage) == [assign] and all(
            is_pointwise and x.layout == written.layout
            for x in writer.reads
            if x.storage is old.storage
        )


def _copy_of(views: Sequence[Symbol], reader: Step) -> Step:
    """A step that copies the bytes that some views span to the same places in a new storage."""
    starts, ends = zip(*(x.layout.bounds for x in views), strict=True)
    span = Layout((max(ends) - min(starts),), np.dtype(np.uint8), (1,), min(starts))
    source, copy = Symbol(views[0].storage, span), Symbol(Storage(max(ends)), span)
    return Step(reader.nodes, Copy(), (source,), (copy,))
