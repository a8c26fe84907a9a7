"""A problem's tensors, arranged as the tuned kernels of every backend take them."""

from typing import Any, NamedTuple

import numpy as np

from hal.base import DType, UnsupportedError
from hal.core import Kernel, Problem, Stage, Tensor
from hal.ops.arithmetic import Add
from hal.ops.convolution import Conv2d
from hal.ops.linear import Matmul
from hal.symbolic.integers import ceil_div
from hal.tuned.packing import as_words, lies_in_words, pack_panels, pack_words

_ALIGNED_CHANNELS = 16  # A cache line of floats.


class Operands(NamedTuple):
    inputs: dict[str, Tensor]
    """The first operand, and the second as `packed`."""
    packing: list[Kernel]
    """What must run before each use of `packed`."""


def fixed_columns(problem: Problem[Matmul]) -> int | None:
    """The columns of weights. Others follow the input's size, and must not choose a program."""
    return problem.out.shape[-1] if problem.inputs[1].is_frozen else None


def pack_matmul(problem: Problem[Matmul], panel: int, dtype: DType | None = None) -> Operands:
    """`a` is (stack..., rows, depth) and `packed` is (stack..., panels, depth, panel)."""
    (a, b), stack = problem.inputs, problem.out.shape[:-2]
    packed, packing = pack_panels(b, panel, outer=b.ndim - 2, scratch=problem.scratch, dtype=dtype)
    packed = packed.broadcast_to((*stack, *packed.shape[-3:]))
    return Operands({"a": a.broadcast_to((*stack, *a.shape[-2:])), "packed": packed}, packing)


def pack_conv2d(problem: Problem[Conv2d], panel: int, parts: int = 1) -> Operands:
    """`x` is as given, and `packed` is (groups, panels, kh, kw, channels, panel)."""
    filters = filters_by_group(problem, parts).transpose(0, 3, 4, 2, 1)
    packed, packing = pack_panels(filters, panel, outer=1)
    return Operands({"x": problem.inputs[0], "packed": packed}, packing)


def pair_conv2d(problem: Problem[Conv2d], panel: int) -> Operands:
    """The operands of `pack_conv2d`, with two neighbouring channels' bits in each float32."""
    (x, w, *_), word = problem.inputs, np.dtype(np.float32)
    if x.dtype.itemsize != 2 or not lies_in_words(x, w.shape[1]):
        raise UnsupportedError("its channels are not last, in aligned pairs of 16 bits")
    packed, packing = pack_words(w, problem.operator.groups, panel, 2, word)
    return Operands({"x": as_words(x, word), "packed": packed}, packing)


def filters_by_group(problem: Problem[Conv2d], parts: int = 1) -> Tensor:
    """A view that is (groups, filters, channels, kh, kw).

    `parts` cuts the channels of an only group into as many groups, each with all the filters.
    """
    w = problem.inputs[1]
    if parts > 1:
        return w.reshape(len(w), parts, -1, *w.shape[2:]).transpose(1, 0, 2, 3, 4)
    return w.reshape(problem.operator.groups, -1, *w.shape[1:])


def pack_depthwise(problem: Problem[Any]) -> Operands:
    """`x` is as given, and `packed` is (1, kh, kw, a group's channels, filters or a few more)."""
    x, w, *_ = problem.inputs
    packed, packing = pack_panels(w.transpose(2, 3, 1, 0), depthwise_width(w))
    return Operands({"x": x, "packed": packed}, packing)


def depthwise_width(w: Tensor) -> int:
    """With an odd count of cache lines, the taps do not compete for one set of the cache."""
    return (ceil_div(w.shape[0], _ALIGNED_CHANNELS) | 1) * _ALIGNED_CHANNELS


def with_bias_fused(problem: Problem[Conv2d]) -> tuple[Stage, ...]:
    """The problem's epilogue, after a stage that adds the bias if there is one."""
    stages = [Stage(Add(), (None, bias[:, None, None])) for bias in problem.inputs[2:]]
    return (*stages, *problem.epilogue)
