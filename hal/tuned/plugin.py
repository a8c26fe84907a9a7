"""The kernels that the core offers beyond the portable ones, by what a device declares."""

from collections.abc import Iterator
from dataclasses import replace

from hal.core import Candidate, Device, WorkGroups
from hal.plugin.hooks import hookimpl
from hal.tuned import (
    attention,
    columns,
    composites,
    copies,
    direct,
    gemv,
    lines,
    movement,
    reductions,
    tiled,
)
from hal.tuned.conditions import is_gpu_like, needs_depthwise, needs_nothing, offer
from hal.tuned.first_use import checked_at_first_use

_SMALLEST_GPU_GROUP = 128
_PLAIN = ("copies", "loops")  # These kernels ask no more of a device than a portable one does.


@hookimpl
def hal_kernels(device: Device) -> Iterator[Candidate]:
    yield Candidate(
        operator="conv2d", name="columns", build=columns.conv2d, algorithm="im2col", priority=-1
    )
    yield offer("hal_subgraph.delegate", composites.by_delegate, needs_nothing, symbolic=False)
    if device.prelude is None:
        for name in ("hal_fusion.terms", "hal_row_fusion.terms"):
            yield offer(name, composites.term_by_term, needs_nothing, priority=-1, symbolic=False)
    else:
        offered = [replace(one, symbolic=True, takes_bfloat16=True) for one in _compiled(device)]
        yield from (one for one in offered if one.name in _PLAIN)
        yield from checked_at_first_use(device, (x for x in offered if x.name not in _PLAIN))


def _compiled(device: Device) -> Iterator[Candidate]:
    yield offer(
        "concat.copies", copies.Concatenation, needs_nothing, suits=copies.suit_concat, fuses=True
    )
    yield offer("reshape_weights.copies", copies.ReshapedWeights)
    yield from reductions.candidates(device)
    if not is_gpu_like(device):
        yield gemv.on_processors()
    if (groups := device.work_groups) is None:
        return
    yield from attention.candidates(groups)
    yield offer("im2col.taps", movement.im2col)
    yield offer("col2im.taps", movement.col2im, fuses=True)
    yield offer("conv2d.depthwise", direct.depthwise, needs_depthwise, priority=110, fuses=True)
    if groups.is_gpu_like and groups.max_size >= _SMALLEST_GPU_GROUP:
        yield from _for_gpus(groups)


def _for_gpus(groups: WorkGroups) -> Iterator[Candidate]:
    grouped = offer("conv2d.grouped", direct.grouped, direct.needs_groups, fuses=True)
    yield replace(grouped, priority=109, suits=direct.groups_are_small)
    yield offer(
        "hal_integer_conv2d.depthwise", direct.integer_depthwise, needs_depthwise, priority=110
    )
    yield from gemv.candidates(groups, priority=106)
    yield from tiled.candidates(groups, priority=100)
    yield from lines.candidates(groups)
    yield offer(
        "copy.tiled", movement.transpose, movement.needs_two_axes, suits=movement.transposing_pays
    )
