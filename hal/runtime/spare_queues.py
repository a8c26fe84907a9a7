"""Queues for short-lived owners.

A buffer remembers every queue that has used it. Were each worker and plan to make its own, weights
and other lasting tensors would collect them without end.
"""

import weakref

from hal.base import ErrorBoundary
from hal.core import Device, Queue


def take_queue(device: Device) -> Queue:
    try:
        return device._spare_queues.pop()
    except IndexError:
        with ErrorBoundary(device.info.spec):
            return device.queue()


def return_with(owner: object, queue: Queue) -> None:
    """Make `queue` spare once `owner` has been collected."""
    weakref.finalize(owner, queue.device._spare_queues.append, queue).atexit = False
