"""The tuned kernels that the `cpu` device offers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from hal.backend import WINOGRAD, Candidate, needs_float_matrices, needs_small_groups, offer
from hal_cpu import gemm, movement, pooling, quantised, winograd
from hal_cpu.recurrence import recurrence
from hal_cpu.tiling import in_each_width

_fusing = partial(offer, fuses=True)


def candidates() -> Iterator[Candidate]:
    yield offer("im2col.runs", movement.im2col)
    yield offer("col2im.tiles", movement.col2im)
    yield _fusing("col2im.channels", movement.col2im_channels, movement.needs_rows, priority=110)
    yield _fusing("average_pool2d.runs", pooling.build)
    yield _fusing("max_pool2d.runs", pooling.build, suits=pooling.beats_portable)
    yield in_each_width(_fusing("matmul.gemm", gemm.matmul, needs_float_matrices))
    yield _fusing("hal_attention.flash", gemm.attention)
    yield offer("hal_recurrence.gemm", recurrence)
    yield from _convolutions()
    yield from quantised.CANDIDATES


def _convolutions() -> Iterator[Candidate]:
    yield in_each_width(_fusing("conv2d.gemm", gemm.conv2d, algorithm="im2col"))
    yield _fusing("conv2d.depthwise", gemm.depthwise, gemm.needs_filter_per_channel, priority=110)
    yield _fusing("conv2d.grouped", gemm.in_strips, needs_small_groups, priority=109)
    for method in WINOGRAD:
        yield in_each_width(method.candidate(partial(winograd.build, method), 100 + method.square))
    pairs = _fusing("conv2d.pairs", partial(gemm.conv2d, in_pairs=True), gemm.needs_bfloat16)
    # This ranks between the two tiles of Winograd's method, which multiplies floats.
    yield replace(
        pairs, algorithm="im2col", priority=103, suits=lambda x: x.device.prefers_bfloat16
    )
