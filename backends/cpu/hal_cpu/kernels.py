"""The tuned kernels that the `cpu` device offers."""

from functools import partial

from hal.backend import Candidate, needs_elements, needs_float_matrices
from hal_cpu import gemm, movement, pooling, quantised, reduction, winograd
from hal_cpu.recurrence import recurrence
from hal_cpu.tiling import in_each_width

CANDIDATES = (
    Candidate(operator="im2col", name="runs", build=movement.im2col, declines=needs_elements),
    Candidate(operator="col2im", name="tiles", build=movement.col2im, declines=needs_elements),
    Candidate(
        operator="col2im",
        name="channels",
        priority=110,
        build=movement.col2im_channels,
        declines=movement.needs_rows_of_channels,
        fuses=True,
    ),
    Candidate(
        operator="reshape_weights",
        name="runs",
        build=movement.reshape_weights,
        declines=needs_elements,
    ),
    Candidate(
        operator="matmul",
        name="gemm",
        build=gemm.matmul,
        tilings=in_each_width(gemm.matmul),
        declines=needs_float_matrices,
        fuses=True,
    ),
    Candidate(
        operator="conv2d",
        name="gemm",
        algorithm="im2col",
        build=gemm.conv2d,
        tilings=in_each_width(gemm.conv2d),
        declines=needs_elements,
        fuses=True,
    ),
    Candidate(
        operator="conv2d",
        name="pairs",
        algorithm="im2col",
        priority=103,  # Between the two tiles of Winograd's method, whose products are floats.
        build=partial(gemm.conv2d, in_pairs=True),
        declines=gemm.needs_bfloat16,
        suits=lambda problem: problem.device.prefers_bfloat16,
        fuses=True,
    ),
    Candidate(
        operator="conv2d",
        name="depthwise",
        priority=110,
        build=gemm.depthwise,
        declines=gemm.needs_filter_per_channel,
        fuses=True,
    ),
    Candidate(
        operator="conv2d",
        name="grouped",
        priority=109,
        build=gemm.grouped,
        declines=gemm.needs_small_groups,
        fuses=True,
    ),
    Candidate(
        operator="hal_attention",
        name="flash",
        build=gemm.attention,
        declines=needs_elements,
        fuses=True,
    ),
    Candidate(operator="hal_recurrence", name="gemm", build=recurrence, declines=needs_elements),
    *pooling.CANDIDATES,
    *quantised.CANDIDATES,
    *reduction.candidates(),
    *winograd.candidates(),
)
