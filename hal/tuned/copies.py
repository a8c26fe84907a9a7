"""Operators that only move elements, as a few copies between views."""

import itertools
import math
from collections.abc import Sequence

from hal.core import Axis, Kernel, Passes, Problem, Queue, Tensor, Window, dispatch
from hal.kernels.portable import build_portable, loop_order
from hal.ops.convolution import ReshapeWeights
from hal.ops.elementwise import Copy
from hal.ops.movement import Concat
from hal.symbolic.integers import as_axis
from hal.tuned.movement import TILE


def suit_concat(problem: Problem[Concat]) -> bool:
    """Only a processor's innermost loop minds the choice, and a GPU would mind the launches."""
    is_innermost = loop_order(problem.out)[-1] == as_axis(problem.operator.axis, problem.out.ndim)
    return is_innermost and not problem.device.info.is_gpu


class Concatenation(Passes):
    """A copy of each part vectorises, where a choice among the parts cannot."""

    def __init__(self, problem: Problem[Concat]) -> None:
        self._axis = axis = as_axis(problem.operator.axis, problem.out.ndim)
        cuts = itertools.accumulate((x.shape[axis] for x in problem.inputs), initial=0)
        self._parts = [
            (start, end, _copy(problem, x, (*[slice(None)] * axis, slice(start, end))))
            for x, (start, end) in zip(problem.inputs, itertools.pairwise(cuts), strict=True)
            if x.size
        ]
        super().__init__([copy for _, _, copy in self._parts], problem.outputs)
        self.inputs, self.is_parallelisable = problem.inputs, True

    def enqueue(self, window: Window, queue: Queue) -> None:
        axes, along = list(window), window[self._axis]
        for start, end, copy in self._parts:
            axes[self._axis] = Axis(max(along.start, start) - start, min(along.end, end) - start)
            if axes[self._axis].size > 0:
                copy.enqueue(Window(*axes), queue)


def _copy(problem: Problem[Concat], x: Tensor, place: Sequence[slice]) -> Kernel:
    def part(whole: Tensor) -> Tensor:
        return whole.broadcast_to(problem.out.shape)[tuple(place)]

    epilogue = tuple(stage.through(part) for stage in problem.epilogue)
    return build_portable(Problem(Copy(), (x,), (part(problem.out),), epilogue))


class ReshapedWeights(Passes):
    """A copy of the filters and one of the bias. The window takes a tile of filters at a time."""

    def __init__(self, problem: Problem[ReshapeWeights]) -> None:
        (w, *bias), operator, out = problem.inputs, problem.operator, problem.out
        self._axis, rows = (1, out.mT) if operator.transposed else (0, out)
        w, entries = w.transpose(0, *operator.filter_axes(w.ndim)), math.prod(w.shape[1:])
        w = w.with_layout(w.layout.reshaped((len(w), entries)) or w.layout)  # For a long loop.
        views = [(w, rows[:, :entries].reshape(w.shape)), *((x, rows[:, entries]) for x in bias)]
        self._copies = [dispatch.build(Problem(Copy(), (x,), (y,)), None) for x, y in views]
        super().__init__(self._copies, problem.outputs)
        steps = (rows.shape[1], TILE) if operator.transposed else (TILE, rows.shape[1])
        self.window = Window.over(out.shape, steps)
        self.inputs, self.is_parallelisable = problem.inputs, True

    def enqueue(self, window: Window, queue: Queue) -> None:
        start, end, _ = window[self._axis]
        for copy in self._copies:
            filters, *others = copy.window
            copy.enqueue(Window(Axis(start, end, filters.step), *others), queue)
