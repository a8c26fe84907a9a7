"""Objects that threads call into, and that any of them may close."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Self

from hal.core.errors import StateError
from hal.core.locks import Lock


class Closeable(ABC):
    """Counts the calls that are running, so that `close` frees nothing from under one."""

    def __init__(self) -> None:
        self._closed = False
        self._callers: list[int] = []
        self._callers_changed = threading.Condition()
        with _listing:
            _open.add(self)

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        """Refuse new calls, wait for running ones, and free everything. Closing twice is fine."""
        with self._callers_changed:
            if threading.get_ident() in self._callers:
                raise StateError(f"{self} cannot be closed from inside one of its own calls")
            self._closed = True
            self._callers_changed.wait_for(lambda: not self._callers)
            if self in _open:
                with _listing:
                    _open.remove(self)
                self._release()

    @abstractmethod
    def _release(self) -> None:
        """Free what the calls used. This runs once, when there are none."""

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self._callers_changed:
            if self._closed:
                raise StateError(f"{self} is closed; load it again to use it")
            self._callers.append(threading.get_ident())
        try:
            yield
        finally:
            with self._callers_changed:
                self._callers.remove(threading.get_ident())
                self._callers_changed.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_open: weakref.WeakSet[Closeable] = weakref.WeakSet()
_listing = Lock()


def still_open() -> list[Closeable]:
    with _listing:
        return list(_open)


def close_all(some: Iterable[Closeable]) -> None:
    """Close each, even if another raises."""
    with ExitStack() as stack:
        for one in some:
            stack.callback(one.close)


def _forget_other_threads() -> None:
    for one in _open:
        one._callers = [caller for caller in one._callers if caller == threading.get_ident()]
        one._callers_changed = threading.Condition()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
