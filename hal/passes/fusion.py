"""The fuser: elementwise steps and reductions become one kernel, or the epilogue of another."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hal.base import HALVES, ErrorBoundary, blaming
from hal.core import Candidate, Layout, Operator
from hal.graph import Graph, Step, Storage
from hal.ops.elementwise import Cast
from hal.ops.integer_products import IntegerConv2d
from hal.ops.reduction import COMBINING
from hal.passes.epilogues import with_epilogue
from hal.passes.fused_steps import fused_step
from hal.passes.regions import Region
from hal.symbolic.expression import memoized

MOST_TERMS, MOST_INPUTS = 32, 12  # These bound a program's size, and its arguments.
_GEOMETRY = re.compile(r"_shape\b|\bHAL_RANK\b|\bhal_point\b")


def fuse(graph: Graph, candidates: Sequence[Candidate], spec: str) -> Graph:
    """`candidates` are the device's, the preferred first."""
    units: dict[Step | Region, None] = {}
    for unit in _grouped(graph, fusible_operators(candidates), spec):
        if isinstance(unit, Region) and (found := with_epilogue(unit, graph, units)):
            producer, step, rest = found
            del units[producer]
            units |= dict.fromkeys([step, rest] if rest else [step])
        else:
            units[unit] = None
    wide = _kept_wide(graph, [unit for unit in units if isinstance(unit, Region)])
    steps = [fused_step(one, graph, wide) if isinstance(one, Region) else one for one in units]
    return replace(graph, steps=steps)


def fusible_operators(candidates: Sequence[Candidate]) -> set[str]:
    """The operators that have a kernel, unless a plugin has put one of its own before that."""
    plainest = {one.operator: one for one in candidates}
    taken = {x.operator for x in candidates if not x.symbolic and x is not plainest[x.operator]}
    return plainest.keys() - taken


def _grouped(graph: Graph, offered: Collection[str], spec: str) -> Iterator[Step | Region]:
    """Each step joins the regions that it reads from, and the whole takes that step's place.

    So a region is closed by the first reader that does not join it, and there can be no cycle.
    """
    units: dict[Step | Region, None] = {}
    growing: dict[Storage, Region] = {}
    for position, step in enumerate(graph.steps):
        if type(step.operator) is IntegerConv2d:
            growing.clear()  # An earlier one's sums would otherwise wait in memory for this one.
        with blaming(step.label), ErrorBoundary(spec):
            own = Region.of(position, step) if is_fusible(step, offered) else None
        for x in step.inputs:
            if earlier := growing.get(x.storage):
                for member in earlier.members:
                    growing.pop(member.output.storage, None)
                whole = own and _may_join(earlier, step) and earlier.joined(own)
                if whole and _is_small(whole):
                    del units[earlier]
                    own = whole
        units[own or step] = None
        if own:
            growing |= {member.output.storage: own for member in own.members}
    return iter(units)


def is_fusible(step: Step, offered: Collection[str]) -> bool:
    operator = step.operator
    if operator.name not in offered or len(step.outputs) > 1 or not step.inputs:
        return False
    return _takes(operator, tuple([x.layout for x in (*step.inputs, *step.outputs)]))


@memoized
def _takes(operator: Operator, layouts: tuple[Layout, ...]) -> bool:
    if not all(layout.size for layout in layouts):
        return False
    if type(operator) in COMBINING:
        return not layouts[0].may_repeat
    body = operator.portable(*layouts[:-1]) if operator.is_elementwise else None
    # A plugin's elementwise body may still ask for a shape, which a fused one does not have.
    return body is not None and body.index is None and not _GEOMETRY.search(body.source)


def _may_join(region: Region, reader: Step) -> bool:
    """A value that a model rounds to float16 on purpose has to go through memory."""
    read = {x.storage for x in reader.inputs}
    return not any(rounds(one.step) for one in region.members if one.output.storage in read)


def rounds(step: Step) -> bool:
    is_cast = isinstance(step.operator, Cast) and step.outputs[0].dtype in HALVES
    return is_cast and not np.can_cast(step.inputs[0].dtype, step.outputs[0].dtype)


def _is_small(region: Region) -> bool:
    written = {member.output.storage for member in region.members}
    inputs = {(x.storage, id(x.layout)) for x in region.symbols if x.storage not in written}
    return len(region.members) <= MOST_TERMS and len(inputs) <= MOST_INPUTS


def _kept_wide(graph: Graph, regions: Sequence[Region]) -> dict[Storage, Storage]:
    """float16 results that only fused steps read. They stay float32, and so cannot overflow."""
    members = [member.step for region in regions for member in region.members]
    fused = set(members)
    return {
        y.storage: Storage(2 * y.storage.nbytes)
        for step in members
        if (y := step.outputs[0]).dtype in HALVES and not rounds(step)
        if fused.issuperset(graph.readers[y.storage])
    }
