"""Command queues and their events."""

from typing import Self

import pyopencl as cl

import hal
from hal_opencl.driver import DRIVER, tick_seconds


class OpenClEvent(hal.Event):
    def __init__(self, device: hal.Device, native: cl.Event, tick_seconds: float) -> None:
        self.device, self.native, self._tick_seconds = device, native, tick_seconds

    @property
    def done(self) -> bool:
        with DRIVER.calling():  # Below COMPLETE are the codes of failures.
            return self.native.command_execution_status <= cl.command_execution_status.COMPLETE

    def synchronize(self) -> None:
        with DRIVER.calling():
            self.native.wait()

    def seconds_since(self, earlier: Self) -> float:
        with DRIVER.calling():
            cl.wait_for_events([earlier.native, self.native])
            return (self.native.profile.end - earlier.native.profile.end) * self._tick_seconds


class OpenClQueue(hal.Queue):
    def __init__(self, device: hal.Device, context: cl.Context) -> None:
        super().__init__(device)
        with DRIVER.calling():
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self._native = cl.CommandQueue(context, properties=timed)
            self._tick_seconds = tick_seconds(context.devices[0])

    @property
    def native(self) -> cl.CommandQueue:
        return self._native

    def record(self) -> hal.Event:
        with DRIVER.calling():
            marker = cl.enqueue_marker(self._native)
            self._native.flush()  # Until then, the driver need not start anything.
        return OpenClEvent(self.device, marker, self._tick_seconds)

    def wait(self, event: hal.Event) -> None:
        with DRIVER.calling():
            if isinstance(event, OpenClEvent) and event.device is self.device:
                cl.enqueue_barrier(self._native, wait_for=[event.native])
            else:
                event.synchronize()

    def synchronize(self) -> None:
        with DRIVER.calling():
            self._native.finish()
