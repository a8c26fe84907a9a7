"""Rearranging images on a device with work-groups."""

import math
from dataclasses import replace

from hal.core import Axis, Kernel, Problem, Window
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.portable import bind_body
from hal.kernels.text import read_source
from hal.ops.elementwise import Copy
from hal.ops.patches import Col2im, Im2col
from hal.symbolic.integers import ceil_div
from hal.tuned.conditions import needs_elements

TILE, _GROUP_SIZE = 32, 128  # Of transpose.c.
_SMALL_COPY = 1 << 16  # So many elements take no longer than a launch.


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
    steps = (1, width, entry_step) if operator.transposed else (1, entry_step, width)
    return SourceKernel(
        Source(read_source("hal.tuned", "source/im2col.c"), "im2col", defines),
        Binding(inputs={"x": x}, outputs={"out": out}, may_narrow=True, **arguments),
        window=Window.over(out.shape, steps),
        loops=loops,
    )


def col2im(problem: Problem[Col2im]) -> Kernel:
    """The portable body, with the geometry compiled in so that it unrolls and never divides."""
    operator = problem.operator
    arguments = operator.arguments(operator.image, "filter_size", "stride", "dilation")
    body = replace(operator.portable(*problem.layouts), **arguments)
    return bind_body(body, problem.inputs, problem.outputs, epilogue=problem.epilogue)


def transpose(problem: Problem[Copy]) -> Kernel:
    (x,), out = problem.inputs, problem.out
    written = out.layout.order[-1]
    read = next(axis for axis in x.layout.order[::-1] if axis != written)
    steps = [TILE if axis in (read, written) else 1 for axis in range(out.ndim)]
    defines = {"TILE": TILE, "READ": read, "WRITTEN": written}
    return SourceKernel(
        Source(read_source("hal.tuned", "source/transpose.c"), "transpose", defines, _GROUP_SIZE),
        Binding(inputs={"x": x}, outputs={"out": out}, may_narrow=True),
        window=Window.over(out.shape, steps),
        loops=lambda part: Window(*part, Axis(0, _GROUP_SIZE)),
    )


def needs_two_axes(problem: Problem[Copy]) -> str | None:
    return needs_elements(problem) if problem.out.ndim > 1 else "it has fewer than two axes"


def transposing_pays(problem: Problem[Copy]) -> bool:
    """Whether the input's fastest axis is not the output's, and each fills half a tile."""
    (x,), out = problem.inputs, problem.out
    if out.ndim < 2 or problem.epilogue or x.layout.order[-1] == out.layout.order[-1]:
        return False
    extents = [out.shape[y.layout.order[-1]] for y in (x, out)]
    return min(extents) >= TILE // 2 and out.size >= _SMALL_COPY
