"""Ending everything that is open, on request or at exit."""

import threading

from hal.core.closing import close_all, still_open
from hal.core.extension import take_unclosed
from hal.plugin.selection import machine
from hal.worker.job import started_jobs


def shutdown() -> None:
    """Cancel and wait for running workers, close every function and extension, and trim the pools.

    Devices and the caller's tensors stay valid, and models can be loaded again.
    """
    _stop_workers()
    try:
        close_all([*take_unclosed(), *still_open()])
    finally:
        for device in machine().opened():
            device.trim()


def _stop_workers() -> None:
    own = [job for job in started_jobs() if job.thread is threading.current_thread()]
    for job in own:
        job.stops_others = True
    while True:  # A worker may start another as it ends.
        running = [job for job in started_jobs() if not job.finished.is_set()]
        for job in running:
            job.context.cancel.set()
        # Two workers that both shut down must not wait for each other.
        if not (awaited := [job for job in running if not (own and job.stops_others)]):
            return
        for job in awaited:
            job.finished.wait()


def at_exit() -> None:
    """Functions need no closing, and stay usable for exit handlers that run later."""
    _stop_workers()
    for job in started_jobs():
        job.report()
    close_all(take_unclosed())
