"""Finding the quickest kernel that is right, for each step of a model."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hal.base import Array, ErrorBoundary, UnsupportedError, blaming
from hal.comparison.steps import from_each_segment
from hal.core import Candidate, Device, Kernel, Problem, dispatch
from hal.function.executor import Executor, SegmentPlan
from hal.function.profiling import kernel_seconds
from hal.function.random_inputs import completed
from hal.graph import Step
from hal.lowering.variants import problem_of
from hal.onnx.model import Model
from hal.runtime.commands import CommandList
from hal.terminal.status import tracked
from hal.tuned.winners import contenders, described
from hal.validation.expectation import Values, expect

_MARGIN = 0.95  # A smaller gain may be noise, and is not worth other bits.
_HOPELESS = 3  # So many times slower in one run, a kernel is timed no further.


@dataclass
class Trial:
    """The contest among kernels for the steps that share one problem."""

    problem: dict[str, Any]
    label: str
    incumbent: str
    numbers: list[int] = field(default_factory=list)
    right: list[Candidate] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    seconds: float = 0
    shares: dict[str, float] = field(default_factory=dict)
    """Each rival's time over the incumbent's."""

    @property
    def winner(self) -> str:
        best = min(self.shares, key=self.shares.__getitem__, default=self.incumbent)
        is_better = self.shares.get(best, 1) < _MARGIN or self.incumbent in self.wrong
        return best if is_better else self.incumbent


def tune(model: Model, given: Mapping[str, Array], device: Device, rounds: int) -> list[Trial]:
    if device.is_simulated:
        raise UnsupportedError(f"{device.info.spec} is simulated, so its times would mean nothing")
    feeds, executor = completed(model, given), Executor(model, device)
    made_up = feeds.keys() - given
    return from_each_segment(executor, feeds, made_up, lambda plan: _Tuner(plan, rounds).trials())


class _Tuner:
    def __init__(self, plan: SegmentPlan, rounds: int) -> None:
        self._plan, self._steps, self._rounds = plan, plan.graph.steps, rounds
        self._boundary = ErrorBoundary(plan.queue.device.info.spec)

    def trials(self) -> list[Trial]:
        found: dict[str, Trial] = {}
        pairs = list(enumerate(zip(self._steps, self._plan.kernels, strict=True)))
        for number, (step, kernel) in tracked(pairs, "checking", shown=True):
            with blaming(step.label), self._boundary:
                key = described(problem := self._problem(step))
                fresh = Trial(key, step.label, kernel.name.partition(".")[2])
                if (trial := found.setdefault(json.dumps(key), fresh)) is fresh:
                    self._check(trial, step, list(contenders(problem)))
                trial.numbers.append(number)
                self._seconds(kernel)
        contested = [one for one in found.values() if one.right or one.wrong]
        turns = range(max((len(one.right) for one in contested), default=0))
        for turn in tracked(turns, "timing", shown=True):
            self._time([(one, one.right[turn]) for one in contested if turn < len(one.right)])
        return contested

    def _check(self, trial: Trial, step: Step, offered: Sequence[Candidate]) -> None:
        """Check each candidate in the plan's own buffers, on what the steps before it gave."""
        kernels = dict(self._built(step, offered)) if offered[1:] else {}
        if len(kernels) < 2 or not all(y.size for y in step.outputs):
            return
        seconds = {name: min(map(self._seconds, [one] * 2)) for name, one in kernels.items()}
        usual = seconds.get(trial.incumbent, min(seconds.values()))
        values, expected = Values(), {}
        for x in step.reads:
            if not x.storage.is_on_host:
                values[x] = self._plan.tensor(x).numpy()
        hopeful = (one for one in offered if seconds.get(one.name, np.inf) <= _HOPELESS * usual)
        for candidate in hopeful:
            kernel, reach = kernels[candidate.name], candidate.error_reach
            if reach not in expected:
                expected[reach] = expect([step], values, step.outputs, reach)
            outputs = list(map(self._plan.tensor, step.outputs))
            for y in outputs:  # Or one that wrote nothing would pass.
                y.write(np.full(y.shape, 113).astype(y.dtype))
                y.allocation.synchronize()
            self._seconds(kernel)
            excesses = (
                one.scaled(kernel.error_factor).excess(y.numpy(), one.exact).max()
                for y, one in zip(outputs, expected[reach], strict=True)
            )
            if not max(excesses) <= 1:
                trial.wrong.append(candidate.name)
            elif candidate.name != trial.incumbent:
                trial.right.append(candidate)

    def _time(self, rivals: Sequence[tuple[Trial, Candidate]]) -> None:
        """Time rivals and incumbents in turns, in whole runs so that weights come from memory."""
        theirs = list(self._plan.kernels)
        for trial, candidate in rivals:
            for number in trial.numbers:
                with blaming(trial.label), self._boundary:
                    built = dict(self._built(self._steps[number], [candidate]))
                theirs[number] = built.get(candidate.name, theirs[number])
        queue = self._plan.queue
        labels = [step.label for step in self._steps]
        sides = [
            [CommandList([one], queue, [label]) for one, label in zip(kernels, labels, strict=True)]
            for kernels in (self._plan.kernels, theirs)
        ]
        times = np.array([[kernel_seconds(x, queue) for x in sides] for _ in range(self._rounds)])
        for trial, candidate in rivals:
            usual, rival = times[..., trial.numbers].sum(axis=-1).T
            trial.seconds = statistics.median(usual.tolist())
            trial.shares[candidate.name] = statistics.median((rival / usual.clip(1e-9)).tolist())

    def _built(self, step: Step, offered: Sequence[Candidate]) -> Iterator[tuple[str, Kernel]]:
        """Build kernels on copies of the weights, so that their packed forms die with them."""
        problem = self._problem(step)
        inputs = tuple(
            x.copy().freeze() if x.is_frozen and not x.layout.may_repeat else x
            for x in problem.inputs
        )
        for one in offered:
            with suppress(UnsupportedError):
                yield one.name, dispatch.build_first(replace(problem, inputs=inputs), [one])

    def _problem(self, step: Step) -> Problem[Any]:
        return problem_of(step, self._plan.tensor, {})

    def _seconds(self, kernel: Kernel) -> float:
        start = self._plan.queue.record()
        kernel.run(queue=self._plan.queue)
        end = self._plan.queue.record()
        self._plan.queue.synchronize()
        return end.seconds_since(start)
