"""Laying a step's result where, and in the order that, its reader would have copied it."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from hal.core import CHANNELS_LAST, Layout
from hal.graph import Graph, Step, Symbol
from hal.ops.convolution import Conv2d
from hal.ops.detection import RoiAlign
from hal.ops.elementwise import Copy
from hal.ops.integer_products import IntegerConv2d
from hal.ops.movement import Concat, Gather
from hal.ops.patches import Col2im
from hal.ops.resize import Resample
from hal.passes.editing import expanded
from hal.symbolic.expression import is_concrete
from hal.symbolic.integers import as_axis

_SHORTEST_RUN = 16  # Of a part's neighbouring elements. Shorter ones would not fill a vector.
_LARGE_PLANE = 256  # In pixels. Smaller ones stay in cache, in whatever order they are read.


def placed(graph: Graph) -> Graph:
    places: dict[Symbol, Symbol] = {}
    steps: list[Step] = []
    for step in reversed(graph.steps):
        (x, *_), (y, *_) = step.inputs or step.outputs, step.outputs
        if type(step.operator) is Concat and not step.epilogue and y not in places:
            parts = list(concat_parts(step, step.operator.axis))
            free = [(x, part) for x, part in parts if x not in places]
            if inside := {x: part for x, part in free if _fits(x, part, step, graph)}:
                places |= inside
                # An empty copy takes no time, and keeps the node in reports and comparisons.
                rest = [(x, part) for x, part in parts if x not in inside] or [(y[:0], y[:0])]
                steps += [_copy(step, x, part) for x, part in rest]
                continue
        elif (
            _enlarges(step, places.get(y, y))
            and _is_movable(x, graph)
            and len(graph.readers[x.storage]) == 1
        ):
            # If the axes change their order, they do so while the tensor is small.
            order = places.get(y, y).layout.order
            places[x] = x.with_layout(Layout.dense(x.shape, x.dtype, order))
        steps.append(step)
    return replace(graph, steps=[_moved(step, places) for step in reversed(steps)])


def with_channels_last(graph: Graph) -> Graph:
    """Transpose the planar images of a convolution, col2im or RoiAlign, as a model's may be.

    Taking many channels one plane at a time would cost it far more than the copies do.
    """

    def turned(x: Symbol) -> Symbol:
        is_small = is_concrete(x.shape[2:]) and math.prod(x.shape[2:]) < _LARGE_PLANE
        if is_small or x.shape[1] < _SHORTEST_RUN or x.layout.order[-1] == 1:
            return x
        return Symbol.variable(Layout.dense(x.shape, x.dtype, CHANNELS_LAST))

    def steps_for(step: Step) -> list[Step]:
        operator, (x, *others), (y, *_) = step.operator, step.inputs or step.outputs, step.outputs
        if isinstance(operator, Conv2d | IntegerConv2d) and operator.groups == 1:
            near, far = (x, y) if others[0].shape[2:] == (1, 1) else (turned(x), turned(y))
        elif isinstance(operator, RoiAlign):
            near, far = turned(x), y
        elif isinstance(operator, Col2im) and operator.transposed and operator.channels_last:
            near, far = x, turned(y)
        else:
            return [step]
        own = replace(step, inputs=(near, *others), outputs=(far,), whole=step.whole or step)
        before, after = ([_copy(step, a, b)] * (a is not b) for a, b in [(x, near), (far, y)])
        return [*before, own, *after] if before or after else [step]

    return expanded(graph, steps_for)


def concat_parts(concat: Step, axis: int, skipped: int = 0) -> Iterator[tuple[Symbol, Symbol]]:
    """Each input after the first `skipped`, and its place in the result."""
    (whole,) = concat.outputs
    axis = as_axis(axis, whole.ndim)
    cuts = itertools.accumulate((x.shape[axis] for x in concat.inputs), initial=0)
    for x, span in list(zip(concat.inputs, itertools.pairwise(cuts), strict=True))[skipped:]:
        yield x, whole.along(axis, slice(*span))


def _fits(x: Symbol, part: Symbol, concat: Step, graph: Graph) -> bool:
    """No step may then read the storage that it writes."""
    if not _is_movable(x, graph) or concat.inputs.count(x) > 1:
        return False
    read = {one.storage for one in graph.producers[x.storage].reads}
    if any(one.storage in read for one in concat.inputs):
        return False
    axes = zip(x.shape, x.layout.element_strides, part.layout.element_strides, strict=True)
    return math.prod(extent for extent, old, new in axes if old == new) >= _SHORTEST_RUN


def _enlarges(step: Step, y: Symbol) -> bool:
    if not isinstance(step.operator, Resample | Gather):
        return False
    x = step.inputs[0]
    return x.ndim == y.ndim and x.layout.order != y.layout.order and x.size < y.size


def _is_movable(x: Symbol, graph: Graph) -> bool:
    """Whether one step writes all of its storage, which is only seen as `x` and is no cache."""
    producer = None if x in graph.appended else graph.producers.get(x.storage)
    # Sets compare hashes first, so views that only coincide at some sizes cost no guard.
    if producer is None or {*producer.outputs} != {x} or x.layout.nbytes != x.storage.nbytes:
        return False
    return all(
        reader and {one for one in reader.reads if one.storage is x.storage} <= {x}
        for reader in graph.readers[x.storage]
    )


def _copy(step: Step, x: Symbol, y: Symbol) -> Step:
    whole = step.whole or step
    return replace(step, operator=Copy(), inputs=(x,), outputs=(y,), epilogue=(), whole=whole)


def _moved(step: Step, places: Mapping[Symbol, Symbol]) -> Step:
    if not any(x in places for x in (*step.reads, *step.outputs)):
        return step
    return replace(step.with_symbols(lambda x: places.get(x, x)), whole=step.whole or step)
