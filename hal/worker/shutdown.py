"""Ending everything that is open, on request or at exit."""

import atexit
import threading

from hal.core.closing import still_open
from hal.extension.native import close_extensions
from hal.plugin.selection import machine
from hal.worker.job import started_jobs


def shutdown() -> None:
    """Cancel every worker and wait for it, close every function and extension, and trim the pools.

    Devices and the caller's tensors stay valid, and models can be loaded again.
    """
    _stop_workers()
    for one in still_open():
        one.close()
    for device in machine().opened():
        device.trim()


def _stop_workers() -> None:
    while True:  # A worker may start another as it ends.
        running = [job for job in started_jobs() if not job.finished.is_set()]
        for job in running:
            job.context.cancel.set()
        if not (others := [job for job in running if job.thread is not threading.current_thread()]):
            return
        for job in others:
            job.finished.wait()


@atexit.register
def _at_exit() -> None:
    """Functions need no closing, and stay usable for exit handlers that run later."""
    _stop_workers()
    for job in started_jobs():
        job.abandon()
    close_extensions()
