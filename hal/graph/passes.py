"""Rewrites that make a graph faster."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hal.core.dtypes import Array, Precision
from hal.core.expression import is_concrete
from hal.core.guard import Guard, blaming
from hal.core.layout import Layout
from hal.core.problem import can_fuse
from hal.core.symbol import Storage, Symbol
from hal.graph.constants import Constants
from hal.graph.graph import Fused, Graph, Step
from hal.graph.limits import FoldingBudget, volume
from hal.graph.microbatching import slice_batches
from hal.graph.precision import lower_precision
from hal.ops.convolution import Conv2d
from hal.ops.elementwise import Cast
from hal.ops.normalization import BatchNorm

_LONGEST_EPILOGUE = 8  # Bounds a program's size, and its number of arguments.
_GEOMETRY = re.compile(r"_shape\b|\bHAL_RANK\b|\bhal_point\b")


def optimize(graph: Graph, constants: Constants, precision: Precision = "float32") -> Graph:
    graph = _drop_unused(graph)
    budget = FoldingBudget(x for step in graph.steps for x in step.inputs)
    graph = _merge_pairs(graph, partial(_fold_batch_norm, constants, budget))
    graph = lower_precision(graph, constants, precision)
    graph = _merge_pairs(graph, partial(_fuse_elementwise, constants.device.info.spec))
    cache_bytes = constants.device.cache_bytes
    return graph if cache_bytes is None else slice_batches(graph, cache_bytes)


def _drop_unused(graph: Graph) -> Graph:
    needed, kept = {symbol.storage for symbol in graph.results}, []
    for step in reversed(graph.steps):
        if any(symbol.storage in needed for symbol in step.outputs):
            needed.update(symbol.storage for symbol in step.reads)
            kept.append(step)
    return replace(graph, steps=kept[::-1])


def _merge_pairs(graph: Graph, merge: Callable[[Step, Step], Step | None]) -> Graph:
    """Offer `merge` each step together with the only reader of its only result.

    The merged step takes the reader's place, where everything that either reads is ready.
    """
    readers = Counter(symbol.storage for step in graph.steps for symbol in step.reads)
    readers.update(symbol.storage for symbol in graph.results)
    steps: dict[Step, None] = {}
    producers: dict[Storage, Step] = {}
    for reader in graph.steps:
        step = reader
        for symbol in reader.inputs:
            producer = producers.get(symbol.storage)
            if not producer or producer.outputs != (symbol,) or readers[symbol.storage] > 1:
                continue
            if merged := merge(producer, reader):
                del steps[producer]
                step = replace(merged, nodes=tuple(dict.fromkeys(producer.nodes + reader.nodes)))
                break
        steps[step] = None
        producers.update(dict.fromkeys((symbol.storage for symbol in step.outputs), step))
    return replace(graph, steps=list(steps))


def _fuse_elementwise(spec: str, producer: Step, reader: Step) -> Step | None:
    (result,) = producer.outputs
    if (
        not can_fuse(reader.operator, reader.inputs)
        or not _needs_only_values(spec, reader)
        or [(one.shape, one.dtype) for one in reader.outputs] != [(result.shape, result.dtype)]
        or _rounds_on_purpose(producer)
        or len(producer.epilogue) == _LONGEST_EPILOGUE
    ):
        return None
    stage = Fused(reader.operator, tuple(None if x == result else x for x in reader.inputs))
    return replace(producer, outputs=reader.outputs, epilogue=(*producer.epilogue, stage))


def _needs_only_values(spec: str, step: Step) -> bool:
    """An epilogue gives a body its inputs' values, and nothing of their shapes or the point."""
    with blaming(step.label), Guard(spec):
        body = step.operator.portable(*(x.layout for x in step.inputs))
    return body is not None and body.index is None and not _GEOMETRY.search(body.source)


def _rounds_on_purpose(step: Step) -> bool:
    """An epilogue would get a cast's value from before it was rounded."""
    return isinstance(step.operator, Cast) and not np.can_cast(
        step.inputs[0].dtype, step.outputs[0].dtype
    )


def _fold_batch_norm(
    constants: Constants, budget: FoldingBudget, conv: Step, norm: Step
) -> Step | None:
    if not isinstance(conv.operator, Conv2d) or not isinstance(norm.operator, BatchNorm):
        return None
    (x, w, *bias), statistics, epsilon = conv.inputs, norm.inputs[1:], norm.operator.epsilon
    filters = w.shape[0]
    if not all(
        one.storage.is_constant and is_concrete(one.layout) for one in (w, *bias, *statistics)
    ) or any(one.shape != (filters, 1, 1) for one in statistics):
        return None
    budget.spend(2 * volume(w.shape))

    def exact(symbol: Symbol) -> Array:
        return np.asarray(symbol.value, np.float64)

    scale, shift, mean, variance = (exact(one).ravel() for one in statistics)
    with np.errstate(all="ignore"):
        gain = scale / np.sqrt(variance + epsilon)
    recipe = (norm.operator, w, *bias, *statistics)
    weights = constants.fold((*recipe, "w"), w.layout, lambda: exact(w) * gain[:, None, None, None])
    offsets = constants.fold(
        (*recipe, "bias"),
        Layout.dense(filters, w.dtype),
        lambda: (sum(map(exact, bias)) - mean) * gain + shift,
    )
    return replace(conv, inputs=(x, weights, offsets), outputs=norm.outputs)
