"""Queues for short-lived owners.

A buffer remembers every queue that has used it. Were each worker and plan to make its own, weights
and other lasting tensors would collect them without end.
"""

import weakref
from collections import deque

from hal.core.device import Device
from hal.core.guard import Guard
from hal.core.queue import Queue

_spare: dict[Device, deque[Queue]] = {}


def take_queue(device: Device) -> Queue:
    try:
        return _spare[device].pop()
    except LookupError:
        with Guard(device.info.spec):
            return device.queue()


def return_with(owner: object, queue: Queue) -> None:
    """Make `queue` spare once `owner` has been collected."""
    weakref.finalize(owner, _spare.setdefault(queue.device, deque()).append, queue)
