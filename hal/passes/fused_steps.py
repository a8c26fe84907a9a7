"""A region as an expression graph, and as a step of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hal.graph import Graph, Step, Storage, Symbol
from hal.ops.elementwise import Cast
from hal.ops.fusion import ElementwiseFusion, Fusion, RowFusion
from hal.ops.reduction import Reduction
from hal.ops.terms import Line, computed_as
from hal.passes.editing import origins, rewrites
from hal.passes.regions import Member, Region

FUSION = "fusion"
_LEAST_RANK = 3  # So that a batch of one gives the program that a larger one does.


def fused_step(region: Region, graph: Graph, wide: Mapping[Storage, Storage]) -> Step:
    """`wide` has the storages that hold float32 in place of some that would hold float16."""
    if len(region.members) == 1 and not any(x.storage in wide for x in region.symbols):
        return region.members[0].step
    region = region.coalesced()
    added = max(_LEAST_RANK - len(region.shape), 0)
    axes = tuple(axis + added for axis in sorted(region.reduced))
    outputs = live_outputs(region.members, graph)
    fusion, inputs = fusion_of(region.members, outputs, axes)

    def placed(x: Symbol) -> Symbol:
        if region.is_of_row(x):
            x = x[tuple(slice(1 if k in region.reduced else None) for k in range(x.ndim))]
        if x.storage in wide:
            x = Symbol(wide[x.storage], replace(x.layout, dtype=np.dtype(np.float32)))
        return x[(None,) * added]

    outputs = list(map(placed, outputs))
    fusion = replace(fusion, dtypes=tuple(y.dtype for y in outputs))
    steps, read = [member.step for member in region.members], tuple(map(placed, inputs))
    return Step(origins(steps), fusion, read, tuple(outputs), rewrites=rewrites(steps, FUSION))


def live_outputs(members: Sequence[Member], graph: Graph) -> list[Symbol]:
    """The members' results that anything else reads."""
    own = {member.step for member in members}
    return [x.output for x in members if not own.issuperset(graph.readers[x.output.storage])]


def fusion_of(
    members: Sequence[Member],
    outputs: Sequence[Symbol],
    axes: tuple[int, ...] = (),
    *,
    first: Symbol | None = None,
) -> tuple[Fusion, list[Symbol]]:
    """The operator, and its inputs, which begin with `first`."""
    written = {member.output.storage for member in members}
    read = (x for one in members for x in one.inputs if x.storage not in written)
    inputs = sorted(dict.fromkeys(read), key=lambda x: x != first)

    def line(member: Member) -> Line:
        if isinstance(operator := member.step.operator, Reduction):
            operator = replace(operator, axes=axes)
        elif isinstance(operator, Cast):
            operator = Cast(to=computed_as(member.output.dtype))
        arguments = [x.storage if x.storage in written else x for x in member.inputs]
        return member.output.storage, operator, arguments

    has_rows = any(isinstance(one.step.operator, Reduction) for one in members)
    kind, dtypes = RowFusion if has_rows else ElementwiseFusion, tuple(y.dtype for y in outputs)
    return kind.of(inputs, map(line, members), [y.storage for y in outputs], dtypes=dtypes), inputs
