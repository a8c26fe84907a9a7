"""The tuned kernels that the `cpu` device offers."""

from typing import Any

from hal.backend import Candidate, Conv2d, Matmul, Problem
from hal_cpu import movement, products


def _needs_elements(problem: Problem[Any]) -> str | None:
    return None if all(tensor.size for tensor in problem.inputs) else "an input is empty"


def _needs_float_matrices(problem: Problem[Matmul]) -> str | None:
    if problem.out.dtype.kind != "f" or min(tensor.ndim for tensor in problem.inputs) < 2:
        return "the factors are not matrices of floats"
    return _needs_elements(problem)


def _needs_depthwise(problem: Problem[Conv2d]) -> str | None:
    filters, channels, height, width = problem.inputs[1].shape
    if (channels, filters) != (1, problem.operator.groups):
        return "it is not one filter for each channel"
    return "the filter has over 64 taps" if height * width > 64 else _needs_elements(problem)


CANDIDATES = (
    Candidate(operator="im2col", name="runs", build=movement.im2col, declines=_needs_elements),
    Candidate(operator="col2im", name="tiles", build=movement.col2im, declines=_needs_elements),
    Candidate(
        operator="reshape_weights",
        name="runs",
        build=movement.reshape_weights,
        declines=_needs_elements,
    ),
    Candidate(
        operator="matmul",
        name="gemm",
        build=products.matmul,
        declines=_needs_float_matrices,
        fuses=True,
    ),
    Candidate(
        operator="conv2d",
        name="gemm",
        algorithm="im2col",
        build=products.conv2d,
        declines=_needs_elements,
        fuses=True,
    ),
    Candidate(
        operator="conv2d",
        name="depthwise",
        priority=110,
        build=products.depthwise,
        declines=_needs_depthwise,
        fuses=True,
    ),
)
