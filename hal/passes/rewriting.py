"""Offering a graph's steps to a rewrite, which replaces one, or a delegate, which takes runs."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from hal.base import ErrorBoundary, ShapeError, blaming
from hal.builder.builder import GraphBuilder
from hal.core import Operator
from hal.graph import Delegate, Graph, Rewrite, Step, Symbol
from hal.ops.elementwise import Copy
from hal.ops.subgraph import Subgraph, View
from hal.ops.terms import Line
from hal.passes.editing import origins, rewrites


class _Pass:
    """What the sites of one pass over a graph share."""

    def __init__(self, graph: Graph, builder: GraphBuilder, offered_to: str) -> None:
        self.builder, self.producers = builder, dict(graph.producers)
        self.readers = Counter({storage: len(steps) for storage, steps in graph.readers.items()})
        self.boundary = ErrorBoundary(builder.constants.device.info.spec, offered_to)


class _Site:
    def __init__(self, step: Step, around: _Pass, seen: list[Step]) -> None:
        self.operator, self.inputs, self._around = step.operator, step.inputs, around
        self.seen = seen
        """The producers that were asked for."""

    def producer(self, position: int) -> _Site | None:
        x, around = self.inputs[position], self._around
        step = around.producers.get(x.storage)
        if step is None or around.readers[x.storage] > 1 or step.outputs != (x,):
            return None
        self.seen.append(step)
        return _Site(step, around, self.seen)

    def apply(self, operator: Operator, *inputs: Symbol) -> Symbol:
        (output,) = self._around.builder.apply(operator, *inputs)
        return output

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        return self._around.builder.reshape(x, shape)


def rewritten(graph: Graph, rewrite: Rewrite, builder: GraphBuilder) -> Graph:
    """A new value takes the old one's storage, so that readers and `hal compare` still find it."""
    around, steps = _Pass(graph, builder, f"the rewrite {rewrite.name}"), list[Step]()
    for step in graph.steps:
        site, builder.steps = _Site(step, around, []), []
        with blaming(step.label), around.boundary:
            value = rewrite.replace(site) if len(step.outputs) == 1 else None
            if value is None:
                steps.append(step)
                continue
            added = _storing(builder.steps, value, step, rewrite)
        read = {x.storage for one in added for x in one.inputs}
        gone = [one for one in site.seen[::-1] if one.outputs[0].storage not in read]
        names = (*(name for one in (*gone, step) for name in one.rewrites), rewrite.name)
        for one in added:
            steps.append(new := replace(one, nodes=origins([*gone, step]), rewrites=names))
            around.producers.update((y.storage, new) for y in new.outputs)
            around.readers.update({x.storage for x in new.inputs})
    return replace(graph, steps=steps).pruned()


def _storing(added: list[Step], value: Symbol, step: Step, rewrite: Rewrite) -> list[Step]:
    (old,) = step.outputs
    if (value.shape, value.dtype) != (old.shape, old.dtype):
        raise ShapeError(
            f"the rewrite {rewrite.name} gave {value.dtype} {value.shape} "
            f"in place of {old.dtype} {old.shape}"
        )
    if added and added[-1].outputs == (value,):
        return [*added[:-1], replace(added[-1], outputs=(old,))]
    return [*added, Step((), Copy(), (value,), (old,))]


def delegated(graph: Graph, delegate: Delegate, builder: GraphBuilder) -> Graph:
    around, steps = _Pass(graph, builder, f"the delegate {delegate.name}"), list[Step]()

    def is_accepted(step: Step) -> bool:
        is_plain = len(step.outputs) == 1 and not isinstance(step.operator, Subgraph)
        with blaming(step.label), around.boundary:
            return is_plain and bool(delegate.accepts(_Site(step, around, [])))

    for is_taken, group in itertools.groupby(graph.steps, is_accepted):
        run = list(group)
        steps += [_subgraph(run, graph, delegate)] if is_taken else run
    return replace(graph, steps=steps)


def _subgraph(run: Sequence[Step], graph: Graph, delegate: Delegate) -> Step:
    written, own = {step.outputs[0].storage: step.outputs[0] for step in run}, set(run)
    inputs = tuple(dict.fromkeys(x for one in run for x in one.inputs if x.storage not in written))
    outputs = tuple(y for y in written.values() if not own.issuperset(graph.readers[y.storage]))
    lines: dict[Symbol, Line] = {}
    for step in run:
        for x in step.inputs:
            if x not in lines and (whole := written.get(x.storage)):
                lines[x] = x, View(order=whole.layout.order, layout=x.layout), [whole]
        lines[step.outputs[0]] = step.outputs[0], step.operator, step.inputs
    operator = Subgraph.of(inputs, lines.values(), outputs, delegate=delegate)
    return Step(origins(run), operator, inputs, outputs, rewrites=rewrites(run, delegate.name))
