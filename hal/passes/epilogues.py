"""Handing the first members of a region to the step that feeds them, as its epilogue."""

from collections.abc import Container, Sequence
from dataclasses import replace

from hal.base import HALVES, is_float
from hal.core import Layout
from hal.graph import Symbol
from hal.graph.graph import Fused, Graph, Step
from hal.ops.integer_products import IntegerConv2d
from hal.passes.editing import origins, rewrites
from hal.passes.fused_steps import FUSION, fusion_of, live_outputs
from hal.passes.in_place import Updating
from hal.passes.precision import grows_fast
from hal.passes.regions import Member, Region
from hal.symbolic.expression import memoized


def with_epilogue(
    region: Region, graph: Graph, earlier: Container[object]
) -> tuple[Step, Step, Region | None] | None:
    """A step among the `earlier` ones, what it becomes, and what is left of the region.

    The step takes as many members as leave one result, which it then writes in place of its own.
    """
    members = region.members
    stops = (k for k, one in enumerate(members) if region.is_of_row(one.output))
    for count in range(next(stops, len(members)), 0, -1):
        taken, rest = members[:count], members[count:]
        if len(outputs := live_outputs(taken, graph)) > 1:
            continue
        own, left = {one.step for one in taken}, {one.step for one in rest}
        # Outside an epilogue, such a value can stay in float32.
        is_inner = left.issuperset(graph.readers[outputs[0].storage])
        if outputs[0].dtype in HALVES and (is_inner or grows_fast(taken[-1].step)):
            continue
        for x in (x for member in taken for x in member.inputs):
            producer = graph.producers.get(x.storage)
            is_free = producer in earlier and own.issuperset(graph.readers[x.storage])
            if producer and is_free and (step := _extended(producer, x, taken, outputs[0])):
                return producer, step, replace(region, members=rest) if rest else None
    return None


def _extended(
    producer: Step, read: Symbol, members: Sequence[Member], output: Symbol
) -> Step | None:
    result, written = producer.outputs[0], {member.output.storage for member in members}
    operands = [x for one in members for x in one.inputs if x.storage not in written]
    is_typed = type(producer.operator) is IntegerConv2d
    is_alike = is_float(result.dtype) and all(x.dtype == result.dtype for x in (*operands, output))
    if (
        len(producer.outputs) > 1
        or isinstance(producer.operator, Updating)
        or not (is_typed or is_alike)
        or any(x.layout != read.layout for x in operands if x.storage is read.storage)
        or (read.size, read.layout.offset) != (result.size, result.layout.offset)
        or not read.layout.is_dense
    ):
        return None
    stated: dict[Symbol, Symbol] = {}
    for one in members:
        own = (*one.step.inputs, *one.step.outputs)
        stated.update(zip((*one.inputs, one.output), own, strict=True))
    views: dict[Symbol, Symbol] = {}
    for x in (*operands, output):
        if x.storage is not read.storage:
            if (layout := rearranged(x.layout, read.layout, result.layout)) is None:
                return None
            # A view of the region's, with the result's shape: the model's own, if that is it.
            is_stated = _is_broadcast_of(stated[x].layout, layout)
            views[x] = stated[x] if is_stated else x.with_layout(layout)
    if is_typed:
        finish, inputs = fusion_of(members, [output], first=read)
        further = (views[x] for x in inputs[1:])
        operator = replace(producer.operator, finish=finish)  # type: ignore[call-arg]
        producer = replace(producer, operator=operator, inputs=(*producer.inputs, *further))
        stages: list[Fused] = []
    elif not (stages := _chain(members, read, views)):
        fusion, inputs = fusion_of(members, [output])
        stages = [Fused(fusion, tuple(map(views.get, inputs)))]
    steps = [producer, *(member.step for member in members)]
    joined = replace(producer, nodes=origins(steps), rewrites=rewrites(steps, FUSION))
    return replace(joined, outputs=(views[output].broadcast_to(result.shape),), epilogue=(*stages,))


@memoized
def rearranged(layout: Layout, read: Layout, result: Layout) -> Layout | None:
    in_order = layout.transposed(read.order).reshaped([result.shape[k] for k in result.order])
    return in_order and in_order.transposed([result.order.index(k) for k in range(result.ndim)])


@memoized
def _is_broadcast_of(small: Layout, whole: Layout) -> bool:
    if (added := whole.ndim - small.ndim) < 0:
        return False
    ours = zip((1,) * added + small.shape, (0,) * added + small.element_strides, strict=True)
    theirs = zip(whole.shape, whole.element_strides, strict=True)
    return all(
        (extent == 1 and (length == 1 or not step)) or (stride, extent) == (step, length)
        for (extent, stride), (length, step) in zip(ours, theirs, strict=True)
    )


def _chain(members: Sequence[Member], read: Symbol, views: dict[Symbol, Symbol]) -> list[Fused]:
    """A stage for each member, if each reads only the one before. Plugins know such stages."""
    stages, latest, dtype = [], read.storage, read.dtype
    inside = {read.storage, *(member.output.storage for member in members)}
    for member in members:
        if {x.storage for x in member.inputs} & inside != {latest} or member.output.dtype != dtype:
            return []
        inputs = tuple(None if x.storage is latest else views[x] for x in member.inputs)
        stages.append(Fused(member.step.operator, inputs))
        latest = member.output.storage
    return stages
