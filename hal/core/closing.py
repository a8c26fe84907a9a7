"""Objects that threads call into, and that any of them may close."""

import functools
import threading
import weakref
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Self, TypeVar, cast

from hal.base import StateError
from hal.base.locks import Lock, is_held_here
from hal.core.extension import Extension

Method = TypeVar("Method", bound=Callable[..., Any])


class Closeable(ABC):
    """Knows the calls that are running, so that `close` frees nothing from under one.

    Each thread holds a lock of its own during a call. So what frees locks after Ctrl-C and `fork`
    also ends the calls, and there is no count to go wrong.
    """

    def __init__(self) -> None:
        self._closed = False
        self._callers: defaultdict[int, Lock] = defaultdict(Lock)
        self._releasing = Lock()
        with _listing:
            _open.add(self)

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        """Refuse new calls, wait for running ones, and free everything. Closing twice is fine."""
        if is_held_here(self._callers[threading.get_ident()]):
            raise StateError(f"{self} cannot be closed from inside one of its own calls")
        self._closed = True
        for caller in self._callers.copy().values():
            with caller:
                pass
        with self._releasing:
            if self in _open:
                with _listing:
                    _open.remove(self)
                self._release()

    @abstractmethod
    def _release(self) -> None:
        """Free what the calls used. This runs once, when there are none."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def while_open(method: Method) -> Method:
    """Make a method of a `Closeable` one of the calls that `close` waits for, and then refuses."""

    @functools.wraps(method)
    def call(self: Closeable, *args: Any, **kwargs: Any) -> Any:
        # The lock comes first: a `close` that this does not see will find it held.
        with self._callers[threading.get_ident()]:
            if self._closed:
                raise StateError(f"{self} is closed; load it again to use it")
            return method(self, *args, **kwargs)

    return cast(Method, call)


_open: weakref.WeakSet[Closeable] = weakref.WeakSet()
_listing = Lock()


def still_open() -> list[Closeable]:
    with _listing:
        return list(_open)


def close_all(some: Iterable[Closeable | Extension]) -> None:
    """Close each from the last to the first, even if another raises."""
    with ExitStack() as stack:
        for one in some:
            stack.callback(one.close)
