"""Offering a tuned kernel, and the reasons for which it leaves a problem to another."""

from collections.abc import Callable
from typing import Any

from hal.base import is_float
from hal.core import Candidate, Device, Kernel, Problem
from hal.ops.linear import Matmul

_MOST_UNROLLED_TAPS, _LARGEST_GROUPED = 64, 5


def is_gpu_like(device: Device) -> bool:
    return device.work_groups is not None and device.work_groups.is_gpu_like


def needs_elements(problem: Problem[Any]) -> str | None:
    return None if all(tensor.size for tensor in problem.inputs) else "an input is empty"


def offer(
    kernel: str,
    build: Callable[[Problem[Any]], Kernel],
    declines: Callable[[Problem[Any]], str | None] = needs_elements,
    **traits: Any,
) -> Candidate:
    """A candidate that takes symbolic extents and bfloat16, named like "conv2d.gemm"."""
    operator, name = kernel.split(".")
    traits = {"symbolic": True, "takes_bfloat16": True, **traits}
    return Candidate(operator=operator, name=name, build=build, declines=declines, **traits)


def needs_nothing(problem: Problem[Any]) -> None:
    return None


def needs_float_matrices(problem: Problem[Matmul]) -> str | None:
    if not is_float(problem.out.dtype) or min(tensor.ndim for tensor in problem.inputs) < 2:
        return "the operands are not matrices of floats"
    return needs_elements(problem)


def needs_depthwise(problem: Problem[Any]) -> str | None:
    filters, channels, height, width = problem.inputs[1].shape
    if (channels, filters) != (1, problem.operator.groups):
        return "it is not one filter for each channel"
    if height * width > _MOST_UNROLLED_TAPS:
        return f"the filter has over {_MOST_UNROLLED_TAPS} taps"
    return needs_elements(problem)


def needs_small_groups(problem: Problem[Any]) -> str | None:
    """For a processor's kernel that has whole groups in the lanes of a vector."""
    (x, w, *_), groups = problem.inputs, problem.operator.groups
    if groups == 1 or w.shape[0] != x.shape[1] or w.shape[1] not in (2, 4, 8, 16):
        return "it has no groups of 2, 4, 8 or 16 channels, with as many filters"
    if x.layout.element_strides[1] != 1 or x.shape[1] < 16 or max(w.shape[2:]) > _LARGEST_GROUPED:
        return "it has no whole vector of neighbouring channels, or its filter is too long"
    return needs_elements(problem)
