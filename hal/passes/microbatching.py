"""Taking a large batch through its large layers a few images at a time.

What one step writes is then still in cache when the next one reads it, and each micro-batch reuses
the memory of the one before. Layers that have more weights than pixels take the batch whole.
If the images are small enough, each thread gets whole ones, and so reads no other core's cache.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hal.graph import Graph, Step, Storage, Symbol
from hal.ops.convolution import Conv2d
from hal.ops.movement import Concat, Gather, Iota
from hal.ops.pooling import AveragePool2d, MaxPool2d
from hal.ops.reduction import Reduction
from hal.ops.resize import Resample
from hal.symbolic.integers import as_axis, ceil_div

_LEEWAY = 4  # To give each thread an image, a micro-batch may be so many times the cache's size.
_MOST_MICROBATCHES = 256  # Each repeats the steps, and a model can give itself any batch.


def in_microbatches(graph: Graph, cache_bytes: int, threads: int) -> Graph:
    steps: list[Step] = []
    tables: set[Storage] = set()  # What follows from sizes alone comes first, and is shared.
    for step in graph.steps:
        variables = {x.storage for x in step.reads if not x.storage.is_on_host}
        if type(step.operator) is Iota or (variables and variables <= tables):
            steps.append(step)
            tables.update(y.storage for y in step.outputs)
    others = (step for step in graph.steps if step.outputs[0].storage not in tables)
    for batch, group in itertools.groupby(others, lambda step: _batch_of(step, tables)):
        run = list(group)
        large = [k for k, step in enumerate(run) if batch and _is_large(step, batch, cache_bytes)]
        if len(large) < 2:
            steps += run
            continue
        first, end = large[0], large[-1] + 1
        image_bytes = max(map(_variable_bytes, run[first:end])) // batch
        share = threads if threads * image_bytes <= _LEEWAY * cache_bytes else 1
        shares = max(
            cache_bytes // (share * image_bytes), ceil_div(batch, share * _MOST_MICROBATCHES)
        )
        parts = _microbatches(run[first:end], batch, min(share * shares, batch), graph, tables)
        steps += [*run[:first], *parts, *run[end:]]
    return replace(graph, steps=steps)


def _batch_of(step: Step, tables: set[Storage]) -> int:
    """The number of images if there are several, and the step takes each by itself. Else 0."""
    y, (x, *others) = step.outputs[0], step.inputs or [None]
    if x is None or len(step.outputs) > 1 or not y.ndim or y.shape[0] < 2:
        return 0
    match step.operator:
        case Conv2d() | MaxPool2d() | AveragePool2d():
            aligned = [x]
        case Gather(axis=axis) | Resample(axis=axis) if as_axis(axis, x.ndim):
            aligned = [x]
        case Reduction() as reduction if 0 not in reduction.reduced(x.ndim):
            aligned = [x]
        case Concat(axis=axis) if as_axis(axis, x.ndim):
            aligned = [x, *others]
        case operator if operator.is_elementwise:
            aligned = [one for one in step.inputs if _spans_batch(one, y)]
        case _:
            return 0
    aligned += [one for one in step.epilogue_reads if _spans_batch(one, y)]
    # So a micro-batch takes its part of each variable, and all of each constant.
    variables = [v for v in step.reads if not v.storage.is_on_host and v.storage not in tables]
    is_separable = variables == aligned and all(map(_is_by_image, (*aligned, y)))
    return y.shape[0] if is_separable else 0


def _spans_batch(x: Symbol, result: Symbol) -> bool:
    return x.ndim == result.ndim and x.shape[0] == result.shape[0]


def _is_by_image(x: Symbol) -> bool:
    """Whether each index of the first axis keeps to its own share of the storage."""
    share = x.layout.byte_strides[0]
    return 0 < x[0].layout.bounds[1] <= share and share * x.shape[0] == x.storage.nbytes


def _variable_bytes(step: Step) -> int:
    return sum(x.layout.nbytes for x in (*step.reads, *step.outputs) if not x.storage.is_on_host)


def _is_large(step: Step, batch: int, cache_bytes: int) -> bool:
    weights = sum(x.layout.nbytes for x in step.reads if x.storage.is_on_host)
    return _variable_bytes(step) > max(cache_bytes, weights * batch)


def _microbatches(
    run: Sequence[Step], batch: int, size: int, graph: Graph, tables: set[Storage]
) -> Iterator[Step]:
    inside, written = set(run), (y.storage for step in run for y in step.outputs)
    private = [one for one in written if inside.issuperset(graph.readers[one])]
    for start in range(0, batch, size):
        images = slice(start, min(start + size, batch))
        own = {one: Storage(one.nbytes // batch * size) for one in private}
        yield from (_part(step, images, own, tables) for step in run)


def _part(step: Step, images: slice, own: dict[Storage, Storage], tables: set[Storage]) -> Step:
    """`own` has the micro-batch's storage for each result that only its run of steps reads."""

    def part(x: Symbol) -> Symbol:
        if x.storage in own:
            return Symbol(own[x.storage], x[: images.stop - images.start].layout)
        return x if x.storage.is_on_host or x.storage in tables else x[images]

    return replace(step.with_symbols(part), whole=step)
