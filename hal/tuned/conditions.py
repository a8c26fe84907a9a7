"""Why a tuned kernel leaves a problem to another."""

from typing import Any

from hal.core.device import Device
from hal.core.dtypes import is_float
from hal.core.problem import Problem
from hal.ops.convolution import Conv2d
from hal.ops.linear import Matmul
from hal.plugin.config import flag

_MOST_UNROLLED_TAPS = 64


def allows_unproven(device: Device) -> bool:
    """Whether a kernel that has never passed on a GPU may be a default. It can still be named."""
    return not device.info.is_gpu or flag("HAL_UNPROVEN_KERNELS", default=False)


def needs_elements(problem: Problem[Any]) -> str | None:
    return None if all(tensor.size for tensor in problem.inputs) else "an input is empty"


def needs_float_matrices(problem: Problem[Matmul]) -> str | None:
    if not is_float(problem.out.dtype) or min(tensor.ndim for tensor in problem.inputs) < 2:
        return "the operands are not matrices of floats"
    return needs_elements(problem)


def needs_depthwise(problem: Problem[Conv2d]) -> str | None:
    filters, channels, height, width = problem.inputs[1].shape
    if (channels, filters) != (1, problem.operator.groups):
        return "it is not one filter for each channel"
    if height * width > _MOST_UNROLLED_TAPS:
        return f"the filter has over {_MOST_UNROLLED_TAPS} taps"
    return needs_elements(problem)
