"""A cache that grows in place. Its growing axis is the slowest in memory."""

from dataclasses import replace

from hal.core import Layout, cache_layout
from hal.graph import Graph, Step, Storage
from hal.ops.elementwise import Copy
from hal.ops.movement import Concat
from hal.passes.placement import concat_parts


class Append(Concat):
    """A concatenation onto a cache, whose result may share the cache's memory."""

    def infer(self, first: Layout, *others: Layout) -> Layout:
        return cache_layout(super().infer(first, *others).shape, first.dtype, self.axis)


def append_in_place(graph: Graph, slots: dict[Storage, int]) -> Graph:
    """Replace each `Append` by copies of its new parts. Its result joins the cache's in `slots`."""
    steps: list[Step] = []
    for step in graph.steps:
        if not isinstance(append := step.operator, Append) or step.epilogue:
            steps.append(step)
            continue
        (cache, *_), (whole,) = step.inputs, step.outputs
        if cache.storage not in slots:  # Its precision has been lowered.
            steps.append(step)
            continue
        slots[whole.storage] = slots[cache.storage]
        for x, tail in concat_parts(step, append.axis, skipped=1):
            steps.append(replace(step, operator=Copy(), inputs=(x,), outputs=(tail,)))
    return replace(graph, steps=steps)
