"""Rearranging images and filters on a device with work-groups."""

import math
from dataclasses import replace

from hal.core.integers import ceil_div
from hal.core.kernel import Kernel
from hal.core.problem import Problem
from hal.core.window import Axis, Window
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.portable import bind_body
from hal.kernels.text import read_source
from hal.ops.convolution import ReshapeWeights
from hal.ops.patches import Col2im, Im2col
from hal.tuned.operands import bind_reshape_weights

_TILE, _GROUP_SIZE = 32, 128  # Of reshape_weights.c.


def im2col(problem: Problem[Im2col]) -> Kernel:
    (x,), operator, out = problem.inputs, problem.operator, problem.out
    arguments = operator.arguments(x.shape[2:], "filter_size")
    taps, (_, width) = math.prod(operator.geometry.size), arguments["scalars"]["positions"]
    entry_axis, patch_axis = (2, 1) if operator.transposed else (1, 2)
    # A work-item writes all of a channel's entries, which are together only if channels are first.
    entry_step = out.shape[entry_axis] if operator.channels_last else taps

    def loops(part: Window) -> Window:
        entries, patches = part[entry_axis], part[patch_axis]
        channels = Axis(entries.start // taps, ceil_div(entries.end, taps))
        positions = Axis(patches.start // width, patches.end // width), Axis(0, width)
        if operator.transposed:
            return Window(part[0], *positions, channels)
        return Window(part[0], channels, *positions)

    defines = {"TRANSPOSED": int(bool(operator.transposed))}
    return SourceKernel(
        Source(read_source("hal.tuned", "source/im2col.c"), "im2col", defines),
        Binding(inputs={"x": x}, outputs={"out": out}, may_narrow=True, **arguments),
        window=Window.over(
            out.shape, (1, width, entry_step) if operator.transposed else (1, entry_step, width)
        ),
        loops=loops,
    )


def col2im(problem: Problem[Col2im]) -> Kernel:
    """The portable body, with the geometry compiled in so that it unrolls and never divides."""
    operator = problem.operator
    arguments = operator.arguments(operator.image, "filter_size", "stride", "dilation")
    body = replace(operator.portable(*problem.layouts), **arguments)
    return bind_body(body, problem.inputs, problem.outputs, epilogue=problem.epilogue)


def reshape_weights(problem: Problem[ReshapeWeights]) -> Kernel:
    binding, axes = bind_reshape_weights(problem)
    defines = {"TILE": _TILE, "HAS_BIAS": int("bias" in binding.inputs)}
    text = read_source("hal.tuned", "source/reshape_weights.c")
    return SourceKernel(
        Source(text, "reshape_weights", defines, _GROUP_SIZE),
        binding,
        window=Window.over(problem.out.shape, (_TILE, _TILE)),
        loops=lambda part: Window(*(part[axis] for axis in axes), Axis(0, _GROUP_SIZE)),
    )
