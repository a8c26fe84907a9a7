"""Tuned matmul, attention and convolution."""

from dataclasses import replace
from typing import Any

import hal
from hal.backend import (
    BFLOAT16,
    Binding,
    Conv2d,
    FilterGeometry,
    Matmul,
    Passes,
    Problem,
    SourceKernel,
    bind_attention,
    compute_type,
    fixed_columns,
    narrowest_dtype,
    needs_elements,
    pack_conv2d,
    pack_depthwise,
    pack_matmul,
    pair_conv2d,
    with_bias_fused,
)
from hal_cpu.sources import cpu_of, gemm_source, is_channels_last, tuned_source
from hal_cpu.tiling import USUAL_COLUMNS, Tiling

CHANNEL_STEP = 16  # Whole cache lines, and whole vectors.
_FEW_CHANNELS = 8
_QUERY_VECTORS = 2  # A wider panel wastes more of its last lanes.
_DEEPEST_PACKED = 1024  # A block of B's columns then fits a thread's scratch memory.
LARGEST_UNROLLED = 32  # Along a side of a depthwise filter, whose taps lie on the stack.


def matmul(problem: Problem[Matmul], *, across: int = 0) -> hal.Kernel:
    (a, b), out, cpu = problem.inputs, problem.out, cpu_of(problem.out)
    stack, columns = out.shape[:-2], out.shape[-1]
    # As in attention, where no two products share an operand.
    packs = not b.is_frozen and stack and b.shape[:-2] == stack and b.shape[-2] <= _DEEPEST_PACKED
    # A head's width is an integer. A length is symbolic, and must not choose a program.
    is_narrow = packs and isinstance(columns, int) and columns <= USUAL_COLUMNS // 2
    usual = USUAL_COLUMNS // 2 if is_narrow else USUAL_COLUMNS
    tiling = Tiling.choose(cpu, out.dtype, fixed_columns(problem) or usual, across=across)
    is_narrowed = narrowest_dtype(b) == BFLOAT16 and out.dtype.itemsize <= 4
    if packs:
        operands, packing = (
            {"a": a.broadcast_to((*stack, *a.shape[-2:])), "b": b},
            list[hal.Kernel](),
        )
    else:
        operands, packing = pack_matmul(problem, tiling.panel, BFLOAT16 if is_narrowed else None)
    tile = {**tiling.defines, "IS_NARROW": 1} if is_narrowed else tiling.defines
    defines = {"DEEPEST_PACKED": _DEEPEST_PACKED} if packs else {}
    return SourceKernel(
        gemm_source(cpu, "matmul", tile, ["leading.h"], defines),
        Binding(inputs=operands, outputs={"out": out}),
        epilogue=problem.epilogue,
        window=hal.Window.over(out.shape, (*[1] * (out.ndim - 1), tiling.panel)),
        setup=packing,
    )


def attention(problem: Problem[Any]) -> hal.Kernel:
    if grouped := _heads_as_queries(problem):
        return Passes([attention(grouped)], problem.outputs)
    (binding, shared), out, cpu = bind_attention(problem), problem.out, cpu_of(problem.out)
    queries, usual = out.shape[-2], _QUERY_VECTORS * cpu.vectors.lanes(out.dtype)
    tiling = Tiling.choose(cpu, out.dtype, max(queries, usual) if type(queries) is int else usual)
    headers = ["leading.h", "attention_panels.h", "attention_few.h"]
    return SourceKernel(
        gemm_source(cpu, "attention", tiling.defines, headers, shared=shared),
        binding,
        epilogue=problem.epilogue,
        window=hal.Window.over(out.shape, (*[1] * (out.ndim - 2), tiling.panel, out.shape[-1])),
    )


def _heads_as_queries(problem: Problem[Any]) -> Problem[Any] | None:
    """A decoder's step, with the heads that share their keys and values as the queries of one."""
    (q, k, v, *operands), out = problem.inputs, problem.out
    if q.ndim < 3 or any(x.layout.element_strides[-3] for x in (k, v)):
        return None
    if q.shape[-2] != 1 or q.shape[-3] == 1:
        return None

    def swapped(x: hal.Tensor) -> hal.Tensor:
        whole = x[(None,) * (q.ndim - x.ndim)]
        return whole.transpose(*range(q.ndim - 3), -2, -3, -1)

    inputs = (swapped(q), k[..., :1, :, :], v[..., :1, :, :], *map(swapped, operands))
    epilogue = tuple(stage.through(swapped) for stage in problem.epilogue)
    return replace(problem, inputs=inputs, outputs=(swapped(out),), epilogue=epilogue)


def conv2d(problem: Problem[Conv2d], *, in_pairs: bool = False, across: int = 0) -> hal.Kernel:
    w, out, cpu = problem.inputs[1], problem.out, cpu_of(problem.out)
    geometry, groups = problem.operator.geometry(w.shape), problem.operator.groups
    per_group = out.shape[1] // groups
    tiling = Tiling.choose(cpu, out.dtype, per_group, across=across)
    operands, packing = (pair_conv2d if in_pairs else pack_conv2d)(problem, tiling.panel)
    fetch = _way_to_fetch(operands["x"], operands["x"].shape[1] // groups, geometry, tiling)
    scalars, constants = geometry.split_arguments(*["stride"] * (fetch == "by_entry"))
    headers, dot = ["patches.h", "pixels.h"], "bfloat16.h" if in_pairs else None
    defines: dict[str, int | str] = {"FETCH": fetch, "IS_IN_PLACE": int(fetch == "in_place")}
    return SourceKernel(
        gemm_source(cpu, "conv2d", tiling.defines, headers, defines, multiply_add=dot),
        Binding(inputs=operands, outputs={"out": out}, scalars=scalars, constants=constants),
        epilogue=with_bias_fused(problem),
        window=hal.Window.over(out.shape, (1, tiling.panel if groups == 1 else per_group, 1, 1)),
        loops=hal.CHANNELS_LAST,
        setup=packing,
    )


def needs_bfloat16(problem: Problem[Conv2d]) -> str | None:
    return needs_elements(problem) if problem.out.dtype == BFLOAT16 else "it is not bfloat16"


def _way_to_fetch(x: hal.Tensor, channels: int, geometry: FilterGeometry, tiling: Tiling) -> str:
    """The name of the function in conv2d.c that is to reach the patches."""
    is_pointwise = geometry.size == (1, 1) and geometry.padding == ((0, 0), (0, 0))
    if is_channels_last(x) and is_pointwise and x.dtype == compute_type([x.dtype]):
        return "in_place"
    lines, pitch = geometry.size[0] * channels, max(geometry.span[1], geometry.stride[1])
    if channels <= _FEW_CHANNELS and lines * pitch <= tiling.block_depth:
        return "by_line"
    return "by_patch" if is_channels_last(x) else "by_entry"


def depthwise(problem: Problem[Conv2d]) -> hal.Kernel:
    (x, w, *_), out, cpu = problem.inputs, problem.out, cpu_of(problem.out)
    has_vectors = is_channels_last(x) and x.shape[1] >= cpu.vectors.lanes(x.dtype)
    if has_vectors and max(w.shape[2:]) <= LARGEST_UNROLLED:
        return in_strips(problem)
    operands, packing = pack_depthwise(problem)
    scalars, constants = problem.operator.geometry(w.shape).split_arguments("stride")
    return SourceKernel(
        tuned_source(cpu, "depthwise_planes", ["patches.h"]),
        Binding(inputs=operands, outputs={"out": out}, scalars=scalars, constants=constants),
        epilogue=with_bias_fused(problem),
        setup=packing,
    )


def needs_filter_per_channel(problem: Problem[Conv2d]) -> str | None:
    """As `needs_depthwise`, but of any size."""
    if problem.inputs[1].shape[:2] != (problem.operator.groups, 1):
        return "it is not one filter for each channel"
    return needs_elements(problem)


def in_strips(problem: Problem[Conv2d]) -> hal.Kernel:
    w, out, cpu = problem.inputs[1], problem.out, cpu_of(problem.out)
    geometry, (operands, packing) = problem.operator.geometry(w.shape), pack_depthwise(problem)
    defines = depthwise_defines(geometry, int(w.shape[1]))
    return SourceKernel(
        tuned_source(cpu, "depthwise", ["patches.h", "pixels.h"], defines),
        Binding(inputs=operands, outputs={"out": out}, scalars=geometry.arguments),
        epilogue=with_bias_fused(problem),
        window=hal.Window.over(out.shape, (1, CHANNEL_STEP, 1, 1)),
        loops=hal.CHANNELS_LAST,
        setup=packing,
    )


def depthwise_defines(geometry: FilterGeometry, group: int = 1) -> dict[str, int]:
    height, width = geometry.size
    step = min(geometry.stride[1], width) if geometry.dilation[1] == 1 else width
    return {"FILTER_HEIGHT": height, "FILTER_WIDTH": width, "STEP": step, "GROUP": group}
