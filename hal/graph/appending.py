"""A cache that grows in place. Its growing axis is the slowest in memory."""

import itertools
from dataclasses import replace

from hal.core.integers import as_axis
from hal.core.layout import Layout, cache_layout
from hal.core.symbol import Storage
from hal.graph.graph import Graph, Step
from hal.ops.elementwise import Copy
from hal.ops.movement import Concat


class Append(Concat):
    """Its first part is a cache, which its result may share its memory with."""

    def infer(self, first: Layout, *others: Layout) -> Layout:
        return cache_layout(super().infer(first, *others).shape, first.dtype, self.axis)


def append_in_place(graph: Graph, slots: dict[Storage, int]) -> Graph:
    """Only the new parts are copied. `slots` has those of the caches, and gains the results."""
    steps: list[Step] = []
    for step in graph.steps:
        if not isinstance(append := step.operator, Append) or step.epilogue:
            steps.append(step)
            continue
        (cache, *parts), (whole,) = step.inputs, step.outputs
        if cache.storage not in slots:  # Its precision has been lowered.
            steps.append(step)
            continue
        slots[whole.storage], axis = slots[cache.storage], as_axis(append.axis, whole.ndim)
        cuts = itertools.accumulate(x.shape[axis] for x in step.inputs)
        for x, part in zip(parts, itertools.pairwise(cuts), strict=True):
            tail = whole[(*[slice(None)] * axis, slice(*part))]
            steps.append(replace(step, operator=Copy(), inputs=(x,), outputs=(tail,)))
    return replace(graph, steps=steps)
