"""Why a tuned kernel declines a problem, which then goes to the portable one."""

from typing import Any

from hal.core.problem import Problem
from hal.ops.convolution import Conv2d
from hal.ops.linear import Matmul

_MOST_UNROLLED_TAPS = 64


def needs_elements(problem: Problem[Any]) -> str | None:
    return None if all(tensor.size for tensor in problem.inputs) else "an input is empty"


def needs_float_matrices(problem: Problem[Matmul]) -> str | None:
    if problem.out.dtype.kind != "f" or min(tensor.ndim for tensor in problem.inputs) < 2:
        return "the factors are not matrices of floats"
    return needs_elements(problem)


def needs_depthwise(problem: Problem[Conv2d]) -> str | None:
    filters, channels, height, width = problem.inputs[1].shape
    if (channels, filters) != (1, problem.operator.groups):
        return "it is not one filter for each channel"
    if height * width > _MOST_UNROLLED_TAPS:
        return f"the filter has over {_MOST_UNROLLED_TAPS} taps"
    return needs_elements(problem)
