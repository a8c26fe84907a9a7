"""Timing a plan, kernel by kernel."""

import itertools
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.guard import Guard, blaming
from hal.function.executor import Executor
from hal.function.random_inputs import completed
from hal.graph.graph import Step
from hal.importer.model import Model
from hal.runtime.plan import Plan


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
    feeds, values = completed(model, given, device)
    with Executor(model, device).acquire(feeds, None, values) as plan:
        plan.run(feeds)  # Drivers finish compiling at the first launch.
        evaluation = statistics.median(_evaluation_seconds(plan, feeds) for _ in range(rounds))
        medians = np.median([_kernel_seconds(plan) for _ in range(rounds)], axis=0).tolist()
    timings: dict[Step, Timing] = {}
    for part, kernel, seconds in zip(plan.graph.steps, plan.kernels, medians, strict=True):
        step = part.whole or part
        earlier = timings[step].seconds if step in timings else 0
        with blaming(step.label), Guard(device.info.spec):
            operations = step.operator.operations(*(x.layout for x in step.inputs))
        timings[step] = Timing(step, kernel.name, earlier + seconds, operations)
    return Profile(list(timings.values()), evaluation)


def _evaluation_seconds(plan: Plan, feeds: Mapping[str, Array]) -> float:
    start = time.perf_counter()
    plan.run(feeds)
    return time.perf_counter() - start


def _kernel_seconds(plan: Plan) -> list[float]:
    """All run in order, so that each finds the caches as the one before leaves them."""
    events = [plan.queue.record()]
    for step, kernel in zip(plan.graph.steps, plan.kernels, strict=True):
        with blaming(step.label):
            kernel.run(queue=plan.queue)
        events.append(plan.queue.record())
    return [end.seconds_since(start) for start, end in itertools.pairwise(events)]
