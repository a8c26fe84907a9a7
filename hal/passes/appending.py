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
        append = step.operator
        # A cache whose precision has been lowered has no slot.
        if isinstance(append, Append) and not step.epilogue and step.inputs[0].storage in slots:
            slots[step.outputs[0].storage] = slots[step.inputs[0].storage]
            for x, tail in concat_parts(step, append.axis, skipped=1):
                steps.append(replace(step, operator=Copy(), inputs=(x,), outputs=(tail,)))
        else:
            steps.append(step)
    return replace(graph, steps=steps)
