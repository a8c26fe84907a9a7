"""Matmul and convolution for a processor, where the tiled ones would be slow."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import hal
from hal.backend import (
    Binding,
    Candidate,
    Conv2d,
    GemmScheme,
    Problem,
    Source,
    SourceKernel,
    compute_type,
    needs_depthwise,
    needs_small_groups,
    offer,
    pack_depthwise,
    read_source,
    with_bias_fused,
)

_WIDEST = 16  # Channels in a vector.


def candidates(vector_bytes: int) -> list[Candidate]:
    # 64-byte vectors come with 32 registers, and narrower ones may come with only 16.
    halvings = 2 if vector_bytes == 64 else 1
    scheme = GemmScheme(
        name="vector",
        source=read_source("hal_opencl", "source/vector_product.cl"),
        tile_rows=6,
        other_tile_rows=(4, 7, 12),
        panel_bytes=vector_bytes << halvings,
        halvings=halvings,
        other_tiles=((8, 3 * vector_bytes),) if vector_bytes == 64 else (),
        group_size=1,
        defines={"VECTOR_BYTES": vector_bytes},
        takes_integers=True,
    )
    in_strips = partial(offer, build=partial(_depthwise, vector_bytes), priority=111, fuses=True)
    offered = [
        *scheme.candidates(priority=100),
        in_strips("conv2d.vector_depthwise", declines=partial(_needs_vectors, needs_depthwise)),
        in_strips("conv2d.vector_grouped", declines=partial(_needs_vectors, needs_small_groups)),
    ]
    return [replace(one, symbolic=True, takes_bfloat16=True) for one in offered]


def _needs_vectors(
    needs: Callable[[Problem[Conv2d]], str | None], problem: Problem[Conv2d]
) -> str | None:
    x, w, *_ = problem.inputs
    if x.dtype != compute_type([x.dtype]) or x.layout.element_strides[1] != 1:
        return "its channels are not last, or have 16 bits"
    return needs(problem) if x.shape[1] >= _WIDEST > w.shape[1] else "its groups suit no vector"


def _depthwise(vector_bytes: int, problem: Problem[Conv2d]) -> hal.Kernel:
    operands, packing = pack_depthwise(problem)
    geometry = problem.operator.geometry(shape := problem.inputs[1].shape)
    scalars, constants = geometry.split_arguments("filter_size", "stride", "dilation")
    defines = {"VECTOR_BYTES": vector_bytes, "GROUP": int(shape[1])}
    text = read_source("hal_opencl", "source/vector_depthwise.cl")

    def loops(part: hal.Window) -> hal.Window:
        images, channels, rows, columns = part
        whole = (x._replace(step=max(x.end - x.start, 1)) for x in (columns, channels))
        return hal.Window(images, rows, *whole)

    return SourceKernel(
        Source(text, "depthwise", defines, group_size=1),
        Binding(
            inputs=operands, outputs={"out": problem.out}, scalars=scalars, constants=constants
        ),
        epilogue=with_bias_fused(problem),
        window=hal.Window.over(problem.out.shape, (1, shape[1], 1, 1)),
        loops=loops,
        setup=packing,
    )
