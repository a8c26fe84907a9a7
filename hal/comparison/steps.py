"""Walking through a model's real plan, and checking each kernel and rewrite against float64."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

import numpy as np

from hal.base import ErrorBoundary, blaming
from hal.comparison.measurement import Measurement, Side, measure
from hal.core import Layout
from hal.function.executor import Executor, SegmentPlan
from hal.function.random_inputs import making_up
from hal.graph import Graph, Step, Storage, Symbol
from hal.runtime.arguments import Feeds
from hal.terminal.status import tracked
from hal.validation.expectation import Expectation, Values, evaluated, expect

T = TypeVar("T")


def from_each_segment(
    executor: Executor,
    feeds: Feeds,
    made_up: Collection[str],
    visit: Callable[[SegmentPlan], Iterable[T]],
) -> list[T]:
    """All that `visit` finds in each segment's first run. `made_up` names the random inputs."""
    found: dict[object, list[T]] = {}

    def watch(plan: SegmentPlan) -> None:
        if plan.lowered not in found:
            found[plan.lowered] = list(visit(plan))

    with making_up(sorted(made_up), watch) as watcher, executor.evaluation(feeds, None, watcher):
        return [one for some in found.values() for one in some]


def measure_segment(plan: SegmentPlan, *, progress: bool) -> Iterator[Measurement]:
    """Measure a segment that has just run, on an executor that keeps the plain graph."""
    if plain := plan.lowered.plain:
        plan.queue.synchronize()
        inputs = _inputs_of(plan, plain)
        yield from _kernels(plan, inputs.copy(), progress)
        yield from _rewrites(plan, plan.concrete.graph(plain), inputs, progress)


def _inputs_of(plan: SegmentPlan, graph: Graph) -> Values:
    """What a segment finds in its arena: its inputs, and what earlier segments have left."""
    values = Values()
    read = [*graph.outputs.values(), *(x for step in graph.steps for x in step.inputs)]
    for storage, dtype in {x.storage: x.dtype for x in (*read, *graph.inputs.values())}.items():
        if not storage.is_on_host and storage not in graph.producers:
            count = plan.sizes.concrete(storage.nbytes) // dtype.itemsize
            whole = Symbol(storage, Layout.dense(count, dtype))
            values[plan.concrete.symbol(whole)] = plan.tensor(whole).numpy()
    return values


def _kernels(plan: SegmentPlan, values: Values, progress: bool) -> Iterator[Measurement]:
    """Each kernel runs in its real buffers, on what those before it gave."""
    replayed, spec = plan.download(), plan.queue.device.info.spec
    pairs = list(zip(plan.graph.steps, plan.kernels, strict=True))
    for step, kernel in tracked(pairs, f"{spec}: the fused plan", shown=progress):
        with blaming(step.label), ErrorBoundary(spec):
            kernel.run(queue=plan.queue)
            plan.queue.synchronize()
        expectations = expect([step], values, step.outputs, kernel.error_reach)
        for symbol, expected in zip(step.outputs, expectations, strict=True):
            values[symbol] = actual = plan.tensor(symbol).numpy()
            if actual.size:
                sides = Side(spec, kernel.name, actual), Side("exact", "float64", expected.exact)
                yield measure(step.nodes, expected.scaled(kernel.error_factor), *sides)
    for name, symbol in plan.graph.outputs.items():
        if symbol.size:
            stepwise = Side(spec, "one kernel at a time", values[symbol])
            same = Expectation(stepwise.values, np.zeros(symbol.shape))
            yield measure([], same, Side(spec, "the replay", replayed[name]), stepwise)


def _rewrites(
    plan: SegmentPlan, plain: Graph, values: Values, progress: bool
) -> Iterator[Measurement]:
    """Where both graphs have a tensor, they must agree on it, given the same tensors before it.

    So an error is found where it is made, and is not passed on as another. The device runs nothing
    here, but its plugins and its preferences shaped the graph.
    """
    spec, shared = plan.queue.device.info.spec, set[Storage]()
    positions = {step: number for number, step in enumerate(plain.steps)}
    steps = list(dict.fromkeys(step.whole or step for step in plan.graph.steps))
    for step in tracked(steps, f"{spec}: the rewrites", shown=progress):
        with blaming(step.label), ErrorBoundary(spec), np.errstate(over="ignore"):
            results = evaluated([step], values)
            for y in step.outputs:
                values[y] = results[y].astype(y.dtype)
        for y in step.outputs if step.rewrites else ():
            if producer := plain.producers.get(y.storage):
                (twin,) = (one for one in producer.outputs if one.storage is y.storage)
                if twin.size:
                    behind = sorted(_behind(producer, plain, shared), key=positions.__getitem__)
                    with blaming(step.label), ErrorBoundary(spec):
                        (expected,) = expect(behind, values, [twin])
                    ours = Side(spec, ", ".join(step.rewrites), values[twin])
                    theirs = Side("the plain graph", "float64", expected.exact)
                    yield measure(step.nodes, expected, ours, theirs, rewrites=step.rewrites)
        shared.update(y.storage for y in step.outputs)


def _behind(last: Step, graph: Graph, shared: set[Storage]) -> set[Step]:
    """The steps that lead from shared tensors up to this one."""
    found, pending = {last}, [last]
    while pending:
        for x in pending.pop().inputs:
            step = graph.producers.get(x.storage)
            if step and step not in found and x.storage not in shared:
                found.add(step)
                pending.append(step)
    return found
