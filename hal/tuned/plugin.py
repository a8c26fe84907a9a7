"""The kernels that the core offers beyond the portable ones, by what a device declares."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from hal.core.device import Device
from hal.core.problem import Candidate
from hal.ops.fusion import ElementwiseFusion, RowFusion
from hal.ops.subgraph import Subgraph
from hal.plugin.hooks import hookimpl
from hal.tuned import attention, columns, composites, concat, direct, gemm, movement, reductions
from hal.tuned.conditions import needs_depthwise, needs_elements


@hookimpl
def hal_kernels(device: Device) -> Iterator[Candidate]:
    yield Candidate(
        operator="conv2d", name="columns", algorithm="im2col", priority=-1, build=columns.conv2d
    )
    composite = partial(Candidate, takes_bfloat16=True)
    yield composite(operator=Subgraph.name, name="delegate", build=composites.by_delegate)
    if device.prelude is None:
        for name in (ElementwiseFusion.name, RowFusion.name):
            yield composite(operator=name, name="terms", priority=-1, build=composites.term_by_term)
    else:
        yield from (
            replace(candidate, symbolic=True, takes_bfloat16=True)
            for candidate in _compiled(device)
        )


def _compiled(device: Device) -> Iterator[Candidate]:
    yield Candidate(
        operator="concat", name="copies", build=concat.Copies, suits=concat.suits, fuses=True
    )
    yield from reductions.candidates(device)
    yield from attention.candidates(device)
    if (groups := device.work_groups) is None:
        return
    yield Candidate(operator="im2col", name="taps", build=movement.im2col, declines=needs_elements)
    yield Candidate(
        operator="col2im", name="taps", build=movement.col2im, declines=needs_elements, fuses=True
    )
    yield Candidate(
        operator="conv2d",
        name="depthwise",
        priority=110,
        build=direct.depthwise,
        declines=needs_depthwise,
        fuses=True,
    )
    # Barriers and local memory pay only where a group's work-items really run side by side.
    if (
        groups.span == 1
        and groups.max_size >= gemm.TILED.group_size
        and groups.local_bytes >= gemm.TILED_LOCAL_BYTES
    ):
        yield Candidate(
            operator="conv2d",
            name="grouped",
            priority=109,
            build=direct.grouped,
            declines=direct.needs_groups,
            suits=direct.groups_are_small,
            fuses=True,
        )
        yield from gemm.TILED.candidates(priority=100)
        yield Candidate(
            operator="reshape_weights",
            name="tiled",
            build=movement.reshape_weights,
            declines=needs_elements,
        )
