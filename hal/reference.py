"""The `reference` device: every operator's NumPy reference, in float64."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hal.base import ALL_DTYPES
from hal.core import Backend, Candidate, Device, DeviceInfo, Kernel, Problem, Queue, Window
from hal.core.host import HostDevice, host_memory
from hal.core.registry import Registry
from hal.plugin.hooks import hookimpl


class ReferenceBackend(Backend):
    name = "reference"
    api_version = 1

    def devices(self) -> list[DeviceInfo]:
        name, memory = f"NumPy {np.__version__}", host_memory()
        return [DeviceInfo(backend=self.name, name=name, memory=memory, dtypes=ALL_DTYPES)]

    def open(self, info: DeviceInfo, registry: Registry) -> Device:
        return ReferenceDevice(info, registry)


class ReferenceDevice(HostDevice):
    prefers_bfloat16 = True  # No faster here, but the rounding shows.


class ReferenceKernel(Kernel):
    """Computes the whole result, and keeps the window's part of it."""

    device: HostDevice

    def __init__(self, problem: Problem[Any]) -> None:
        # An empty first output would keep the others from being computed.
        first, *others = problem.outputs
        whole = Window.over([1]) if not first.size and any(y.size for y in others) else None
        super().__init__(problem.inputs, problem.outputs, window=whole)
        self._operator = problem.operator

    def enqueue(self, window: Window, queue: Queue) -> None:
        results = self._operator.evaluate(*map(self.device.view, self.inputs))
        part = () if window == self.window else window.slices
        for output, result in zip(self.outputs, results, strict=True):
            self.device.view(output)[part] = result[part]


@hookimpl
def hal_backends() -> list[Backend]:
    return [ReferenceBackend()]


@hookimpl
def hal_kernels(device: Device) -> Iterator[Candidate]:
    if device.info.backend == ReferenceBackend.name:
        for operator in device.registry.operators:
            yield Candidate(
                operator=operator, name="reference", build=ReferenceKernel, takes_bfloat16=True
            )
