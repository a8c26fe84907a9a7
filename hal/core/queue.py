"""Queues of work, and the events that order and time them."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Self

from hal.base import ArgumentError

if TYPE_CHECKING:
    from hal.core.device import Device


class Event(ABC):
    """A point in a queue, reached once the work before it has finished. Thread-safe."""

    @property
    @abstractmethod
    def done(self) -> bool:
        """Whether the point has been reached. Never waits."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait on the host until the point is reached."""

    @abstractmethod
    def seconds_since(self, earlier: Self) -> float:
        """The time between two events on the device's clock. Waits for both."""


class Queue(ABC):
    """Runs work in the order given, and may return before it has finished.

    Different queues are unordered until one waits for an event of the other. Memory that queued
    work uses is not reused before that work ends. Any thread may use a queue.
    """

    def __init__(self, device: Device) -> None:
        self.device = device

    @property
    def native(self) -> Any:
        """The driver's own queue, or None where there is none. The queue keeps owning it."""
        return None

    @abstractmethod
    def record(self) -> Event:
        """An event after everything enqueued so far."""

    def wait(self, event: Event) -> None:
        """Hold back later work until `event` is reached."""
        event.synchronize()

    def synchronize(self) -> None:
        """Wait on the host for everything enqueued so far."""
        self.record().synchronize()


def queue_for(name: str, device: Device, given: Queue | None) -> Queue:
    """The queue that the caller of `name` gave, or else the device's default."""
    queue = given or device.default_queue
    if not isinstance(queue, Queue) or queue.device is not device:
        raise ArgumentError(f"{name} needs a queue of {device.info.spec}")
    return queue


class BlockingQueue(Queue):
    """The queue of a device that has none of its own: an event waits for the whole device."""

    def record(self) -> Event:
        self.device.synchronize()
        return _HostEvent()

    def synchronize(self) -> None:
        self.device.synchronize()


class _HostEvent(Event):
    def __init__(self) -> None:
        self._time = time.perf_counter()

    @property
    def done(self) -> bool:
        return True

    def synchronize(self) -> None:
        """The work had finished when the event was made."""

    def seconds_since(self, earlier: Self) -> float:
        return self._time - earlier._time
