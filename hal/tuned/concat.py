"""Concatenation as a copy of each part, which vectorises where a choice among the parts cannot."""

import itertools

from hal.core.integers import as_axis
from hal.core.kernel import Kernel, Passes
from hal.core.problem import Problem, Stage
from hal.core.tensor import Tensor
from hal.kernels.portable import loop_order
from hal.ops.elementwise import Copy
from hal.ops.movement import Concat


def suits(problem: Problem[Concat]) -> bool:
    """Only a processor's innermost loop minds the choice, and a GPU would mind the launches."""
    out = problem.out
    is_innermost = list(loop_order(out))[-1:] == [as_axis(problem.operator.axis, out.ndim)]
    return is_innermost and not problem.device.info.is_gpu


def copies(problem: Problem[Concat]) -> Kernel:
    out, axis = problem.out, as_axis(problem.operator.axis, problem.out.ndim)
    ends = list(itertools.accumulate(x.shape[axis] for x in problem.inputs))

    def copy(x: Tensor, end: int) -> Kernel:
        def part(whole: Tensor) -> Tensor:
            place = (*[slice(None)] * axis, slice(end - x.shape[axis], end))
            return whole.broadcast_to(out.shape)[place]

        epilogue = tuple(
            Stage(stage.operator, tuple(None if one is None else part(one) for one in stage.inputs))
            for stage in problem.epilogue
        )
        return problem.device.configure(Problem(Copy(), (x,), (part(out),), epilogue))

    return Passes(list(map(copy, problem.inputs, ends)), problem.outputs)
