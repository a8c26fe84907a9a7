"""Tuned matmul and convolution."""

import hal
from hal.backend import (
    Binding,
    Conv2d,
    Matmul,
    Problem,
    SourceKernel,
    ceil_div,
    pack_conv2d,
    pack_depthwise,
    pack_matmul,
    with_bias_fused,
)
from hal_cpu.sources import cpu_of, tuned_source
from hal_cpu.tiling import Tiling

_CHANNEL_STEP = 64  # Whole cache lines, and whole vectors.


def matmul(problem: Problem[Matmul]) -> hal.Kernel:
    out, cpu = problem.out, cpu_of(problem.out)
    stack, tiling = out.shape[:-2], Tiling.choose(cpu.vectors, out.dtype, out.shape[-1])
    factors, packing = pack_matmul(problem, tiling.panel)
    binding = Binding(inputs=factors, outputs={"out": out})
    return SourceKernel(
        tuned_source(cpu, "matmul", ["gemm.h"], tiling.defines),
        binding,
        epilogue=problem.epilogue,
        window=hal.Window.over(out.shape, (*[1] * len(stack), tiling.block_rows, tiling.panel)),
        loops=(*range(len(stack)), out.ndim - 1, out.ndim - 2),
        setup=packing,
    )


def conv2d(problem: Problem[Conv2d]) -> hal.Kernel:
    (x, w, *_), out, cpu = problem.inputs, problem.out, cpu_of(problem.out)
    geometry, groups = problem.operator.geometry(w.shape), problem.operator.groups
    batch, filters, height, width = out.shape
    tiling = Tiling.choose(cpu.vectors, out.dtype, filters // groups)
    factors, packing = pack_conv2d(problem, tiling.panel)

    # Threads share out the filters or the pixels, whichever are more, and all read the other.
    if filters > batch * height * width:
        loop_order, pixel_step = (1, 0, 2, 3), 2 * tiling.block_rows
        filter_step = ceil_div(filters, cpu.threads * tiling.panel) * tiling.panel
    else:
        loop_order, pixel_step = (0, 2, 1, 3), tiling.block_rows // 4
        filter_step = tiling.block_columns

    channels_last = _is_channels_last(x) and w.shape[1] > 1
    is_pointwise = (
        geometry.size == geometry.stride == (1, 1)
        and x.shape[2:] == out.shape[2:]
        and x.dtype == factors["packed"].dtype
        and x.transpose(hal.CHANNELS_LAST).layout.is_contiguous
    )
    scalars, constants = geometry.split_arguments(*([] if channels_last else ["stride"]))
    binding = Binding(
        inputs=factors,
        outputs={"out": out},
        scalars={
            **scalars,
            "per_group": filters // groups,
            "loop_of": tuple(map(loop_order.index, range(4))),
        },
        constants={**constants, "channels_last": channels_last, "is_pointwise": is_pointwise},
    )
    return SourceKernel(
        tuned_source(cpu, "conv2d", ["patches.h", "gemm.h"], tiling.defines),
        binding,
        epilogue=with_bias_fused(problem),
        window=hal.Window.over(
            out.shape,
            (
                1,
                filter_step if groups == 1 else filters // groups,
                ceil_div(pixel_step, width),
                tiling.block_rows,
            ),
        ),
        loops=loop_order,
        setup=packing,
    )


def depthwise(problem: Problem[Conv2d]) -> hal.Kernel:
    (x, w, *_), out, cpu = problem.inputs, problem.out, cpu_of(problem.out)
    channels_last, (height, width) = _is_channels_last(x), w.shape[2:]
    factors, packing = pack_depthwise(problem)
    fixed = ["filter_size"] if channels_last else ["filter_size", "stride"]
    scalars, constants = problem.operator.geometry(w.shape).split_arguments(*fixed)
    binding = Binding(
        inputs=factors,
        outputs={"out": out},
        scalars=scalars,
        constants={**constants, "channels_last": channels_last},
    )
    return SourceKernel(
        tuned_source(cpu, "depthwise", ["patches.h"], {"TAPS": height * width}),
        binding,
        epilogue=with_bias_fused(problem),
        window=hal.Window.over(out.shape, (1, _CHANNEL_STEP if channels_last else 1, 1, 1)),
        loops=hal.CHANNELS_LAST if channels_last else None,
        setup=packing,
    )


def _is_channels_last(x: hal.Tensor) -> bool:
    return x.shape[1] > 1 and x.layout.element_strides[1] == 1
