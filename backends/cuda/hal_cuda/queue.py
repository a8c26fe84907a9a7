"""Streams and their events."""

from typing import Any, Self

import cupy

import hal
from hal_cuda.driver import current

_NOT_READY = 600  # The runtime's cudaErrorNotReady.


class CudaEvent(hal.Event):
    def __init__(self, queue: hal.Queue) -> None:
        self._device = queue.device
        with current(self._device):
            self.native = cupy.cuda.Event()
            self.native.record(queue.native)

    @property
    def done(self) -> bool:
        with current(self._device):
            # CuPy's `done` stays false for ever after a fault, which `synchronize` reports.
            return bool(cupy.cuda.runtime.eventQuery(self.native.ptr) != _NOT_READY)

    def synchronize(self) -> None:
        with current(self._device):
            self.native.synchronize()

    def seconds_since(self, earlier: Self) -> float:
        earlier.synchronize()
        self.synchronize()
        with current(self._device):
            return float(cupy.cuda.get_elapsed_time(earlier.native, self.native)) / 1e3


class CudaQueue(hal.Queue):
    def __init__(self, device: hal.Device) -> None:
        super().__init__(device)
        with current(device):
            self._stream = cupy.cuda.Stream(non_blocking=True)

    @property
    def native(self) -> Any:
        """A `cupy.cuda.Stream`."""
        return self._stream

    def record(self) -> hal.Event:
        return CudaEvent(self)

    def wait(self, event: hal.Event) -> None:
        if isinstance(event, CudaEvent):
            with current(self.device):
                self._stream.wait_event(event.native)
        else:
            event.synchronize()

    def synchronize(self) -> None:
        with current(self.device):
            self._stream.synchronize()
