"""A plugin that puts a 0.1% error into some convolutions of a real device."""

from processes import install_plugin

SOURCE = """
from dataclasses import replace
import numpy as np
from hal.backend import Candidate, Stage, hookimpl

def build(problem):
    device = problem.device
    gain = Stage(device.registry.operators["mul"](), (None, device.tensor(np.float32(1.001))))
    return device.configure(replace(problem, epilogue=(gain, *problem.epilogue)), "im2col")

@hookimpl
def hal_kernels(device):
    if device.info.backend == {backend!r}:
        yield Candidate(
            operator="conv2d", name="skewed", build=build, priority=1000, fuses=True,
            declines=lambda problem: None if {condition} else "it is another layer",
        )
"""


def install_skew(folder, backend, condition):
    """`condition` is an expression in `problem`, which picks the convolutions."""
    install_plugin(folder, "skew", SOURCE.format(backend=backend, condition=condition))
