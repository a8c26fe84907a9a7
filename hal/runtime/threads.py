"""Jobs on several threads, in a way that Ctrl-C cannot break.

The conditions of `threading` are written in Python. An interrupt while a `Thread` starts or a
`Future` is awaited can leave one held for ever, or come out as a `RuntimeError`.
"""

import os
from _thread import start_new_thread
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from hal.core.locks import Lock

T = TypeVar("T")


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Their results in order, or the error of the first that fails. None is left running."""
    pending = deque(enumerate(jobs))
    results: dict[int, T] = {}
    errors: dict[int, BaseException] = {}

    def work() -> None:
        with suppress(IndexError):
            while not errors:
                number, job = pending.popleft()
                try:
                    results[number] = job()
                except BaseException as error:
                    errors[number if isinstance(error, Exception) else -1] = error

    def assist(busy: Lock) -> None:
        with busy:
            work()

    assistants = [Lock() for _ in range(min(len(jobs), os.cpu_count() or 1) - 1)]
    try:
        # Python starts no threads as it exits. This one does the rest.
        with suppress(RuntimeError):
            for busy in assistants:
                start_new_thread(assist, (busy,))
        work()
    finally:
        pending.clear()
        for busy in assistants:
            with busy:
                pass
    try:
        if errors:
            raise errors[min(errors)]
        return [results[number] for number in range(len(jobs))]
    finally:  # A thread that has yet to start must keep no memory alive.
        results.clear()
        errors.clear()
