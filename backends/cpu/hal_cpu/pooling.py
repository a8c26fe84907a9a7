"""Tuned pooling: means, and the maxima that the portable kernel cannot unroll and vectorise."""

import math
from typing import Any

import numpy as np

import hal
from hal.backend import Binding, Problem, SourceKernel
from hal_cpu.sources import cpu_of, is_channels_last, tuned_source

_MOST_UNROLLED_TAPS, _STEP = 25, 16


def build(problem: Problem[Any]) -> hal.Kernel:
    (x,), out, pool = problem.inputs, problem.out, problem.operator
    averages, along_channels = pool.name == "average_pool2d", is_channels_last(x)
    defines = {
        "AVERAGES": int(averages),
        "COUNTS_PADDING": int(averages and pool.count_include_pad),
        "CHANNELS_LAST": int(along_channels),
    }
    scalars, constants = pool.geometry.split_arguments(
        "dilation", *["stride"] * (not along_channels)
    )
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    identity = x.dtype.type(0 if averages else lowest)
    scalars = {**scalars, "pad_after": pool.geometry.pad_after, "identity": identity}
    return SourceKernel(
        tuned_source(cpu_of(out), "pooling", ["patches.h", "pixels.h"], defines),
        Binding(inputs={"x": x}, outputs={"out": out}, scalars=scalars, constants=constants),
        epilogue=problem.epilogue,
        window=hal.Window.over(out.shape, (1, _STEP, 1, 1) if along_channels else (1, 1, 1, _STEP)),
        loops=(0, 2, 3, 1) if along_channels else None,
    )


def beats_portable(problem: Problem[Any]) -> bool:
    has_many_taps = math.prod(problem.operator.geometry.size) > _MOST_UNROLLED_TAPS
    return has_many_taps or not is_channels_last(problem.inputs[0])
