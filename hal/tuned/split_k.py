"""Split-K: cutting a GEMM's sums into parts, where it has too few tiles to keep a GPU busy.

The parts go to memory, and a second kernel adds them in order. No atomic addition is used, so each
run gives the same bits.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hal.base import UnsupportedError, compute_type
from hal.core import CHANNELS_LAST, Kernel, Layout, Problem, Stage, Tensor
from hal.kernels.portable import bind_body
from hal.ops.convolution import Conv2d
from hal.ops.linear import Matmul
from hal.symbolic.extent import Extent, computed
from hal.tuned.bodies import tuned_body
from hal.tuned.operands import with_bias_fused

_GROUPS_PER_UNIT = 2  # One computes while the other waits for memory.
SHORTEST_PART = 128  # Shorter sums would not repay storing them.


def needs_parts(problem: Problem[Any], tiles: int) -> bool:
    """Whether so few tiles leave half of the device idle."""
    return _wanted(problem, tiles) > 1


def fills_device(problem: Problem[Any], tiles: int) -> bool:
    return not _wanted(problem, tiles)


def count_parts(
    problem: Problem[Any], tiles: int, channel_step: int = 1, shortest: int = SHORTEST_PART
) -> int:
    """How many equal runs of channels fill the device best. Each is a multiple of the step.

    The problem is a convolution or a matmul, whose depth is all channels.
    """
    if isinstance(problem.operator, Matmul):
        channels = depth = problem.inputs[0].shape[-1]
    elif problem.operator.groups == 1:
        channels, depth = problem.inputs[1].shape[1], math.prod(problem.inputs[1].shape[1:])
    else:
        raise UnsupportedError("it has several groups")
    if depth >= 2 * shortest:
        most = computed(min, computed(max, _wanted(problem, tiles), 2), depth // shortest)
        # Each count, or else a number below 1 if it is too many or leaves a remainder.
        counts = [
            count * computed(min, 1, most // count, 1 - channels % (count * channel_step))
            for count in range(2, max(_wanted(problem, 1), 2) + 1)
            if isinstance(channels, Extent) or not channels % (count * channel_step)
        ]
        if counts and (parts := int(computed(max, 0, *counts))):
            return parts
    raise UnsupportedError("its sums do not make long, equal parts")


def _wanted(problem: Problem[Any], tiles: int) -> int:
    groups = problem.device.work_groups
    return _GROUPS_PER_UNIT * groups.units // max(tiles, 1) if groups else 1


def sum_parts(problem: Problem[Conv2d], parts: int, convolve: Callable[[Tensor], Kernel]) -> Kernel:
    """`convolve` fills images in the compute type, with each part's filters after the last's."""
    batch, filters, *image = problem.out.shape
    shape, real = (batch, parts * filters, *image), compute_type([problem.out.dtype])
    (partial,) = problem.scratch(Layout.dense(shape, real, CHANNELS_LAST))
    stack = partial.reshape(batch, parts, filters, *image).transpose(1, 0, 2, 3, 4)
    return _summed(stack, convolve(partial), problem.out, with_bias_fused(problem))


def split_matmul(
    problem: Problem[Matmul], parts: int, multiply: Callable[[Problem[Matmul]], Kernel]
) -> Kernel:
    """A split-K matmul. Its parts are a batch of GEMMs, which `multiply` computes."""
    (a, b), out = problem.inputs, problem.out
    *_, rows, depth = a.shape
    a, b = (x[(None,) * (out.ndim - x.ndim)] for x in (a, b))
    stack, length = range(out.ndim - 2), depth // parts
    left = a.reshape(*a.shape[:-2], rows, parts, length).transpose(-2, *stack, -3, -1)
    right = b.reshape(*b.shape[:-2], parts, length, b.shape[-1]).transpose(-3, *stack, -2, -1)
    (partial,) = problem.scratch(Layout.dense((parts, *out.shape), compute_type([out.dtype])))
    gemms = multiply(replace(problem, inputs=(left, right), outputs=(partial,), epilogue=()))
    return _summed(partial, gemms, out, problem.epilogue)


def _summed(partial: Tensor, filling: Kernel, out: Tensor, epilogue: Sequence[Stage]) -> Kernel:
    body = tuned_body("sum_stack", "partial")
    return bind_body(body, [partial], [out], epilogue=epilogue, setup=[filling])
