"""The workers that have started, and stopping them."""

from __future__ import annotations

import os
import threading
import weakref
from typing import TYPE_CHECKING, Any

from hal.base import Lock

if TYPE_CHECKING:
    from hal.worker.worker import Worker

started: weakref.WeakSet[Worker[Any]] = weakref.WeakSet()
"""A worker stays here while its thread runs, or its owner keeps it."""
listing = Lock()


def stop_workers() -> None:
    own = [one for one in _listed() if one._thread is threading.current_thread()]
    for worker in own:
        worker._stops_others = True
    while True:  # A worker may start another as it ends.
        running = [one for one in _listed() if not one.done]
        for worker in running:
            worker.cancel()
        # Two workers that both shut down must not wait for each other.
        if not (awaited := [one for one in running if not (own and one._stops_others)]):
            return
        for worker in awaited:
            worker._finished.wait()


def at_exit() -> None:
    stop_workers()
    for worker in _listed():
        worker._report()


def _listed() -> list[Worker[Any]]:
    with listing:
        return list(started)


def _after_fork() -> None:
    while started:
        started.pop()._lose_thread()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
