"""Timing a plan, kernel by kernel."""

import itertools
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hal.base import Array, ErrorBoundary, blaming
from hal.core import Device, Queue
from hal.function.executor import Executor, SegmentPlan
from hal.function.random_inputs import completed, making_up
from hal.graph import Step
from hal.onnx.model import Model
from hal.runtime.commands import CommandList


@dataclass(frozen=True)
class Timing:
    step: Step
    kernel: str
    seconds: float
    operations: int | None

    @property
    def gflops(self) -> float | None:
        return self.operations / self.seconds / 1e9 if self.operations and self.seconds else None


@dataclass(frozen=True)
class Profile:
    """Each time is the median of some rounds."""

    timings: list[Timing]
    evaluation: float
    """The seconds from host arrays to host arrays, with no Python between the kernels."""


def profile(model: Model, given: Mapping[str, Array], device: Device, rounds: int) -> Profile:
    """The trips of a loop add up, as if all with the same sizes took as long as the first."""
    feeds, executor = completed(model, given), Executor(model, device)
    medians: dict[object, list[float]] = {}
    timings: dict[Step, Timing] = {}

    def watch(plan: SegmentPlan) -> None:
        if plan.token not in medians:
            pairs = zip(plan.kernels, plan.graph.steps, strict=True)
            lists = [CommandList([kernel], plan.queue, [step.label]) for kernel, step in pairs]
            rows = [kernel_seconds(lists, plan.queue) for _ in range(rounds)]
            medians[plan.token] = np.median(rows, axis=0).tolist()
        steps = zip(plan.lowered.graph.steps, plan.graph.steps, plan.kernels, strict=True)
        for (own, part, kernel), seconds in zip(steps, medians[plan.token], strict=True):
            with blaming(part.label), ErrorBoundary(device.info.spec):
                operations = part.operator.operations(*(x.layout for x in part.inputs))
            earlier = timings.get(key := own.whole or own, Timing(part, "", 0, 0))
            both = (seconds + earlier.seconds, _sum(operations, earlier.operations))
            name = earlier.kernel if earlier.seconds > seconds else kernel.name
            timings[key] = Timing(part.whole or part, name, *both)

    names = [name for name in feeds if name not in given]
    with making_up(names, watch) as watcher, executor.evaluation(feeds, None, watcher):
        pass
    evaluation = statistics.median(_evaluation_seconds(executor, feeds) for _ in range(rounds))
    return Profile(list(timings.values()), evaluation)


def _sum(a: int | None, b: int | None) -> int | None:
    return None if a is None or b is None else a + b


def _evaluation_seconds(executor: Executor, feeds: Mapping[str, Array]) -> float:
    start = time.perf_counter()
    with executor.evaluation(feeds) as plan:
        plan.queue.synchronize()
        plan.download()
    return time.perf_counter() - start


def kernel_seconds(lists: list[CommandList], queue: Queue) -> list[float]:
    """All run in order, so that each finds the caches as the one before leaves them."""
    events = [queue.record()]
    for commands in lists:
        commands.replay()
        events.append(queue.record())
    return [end.seconds_since(start) for start, end in itertools.pairwise(events)]
