"""Asking work to stop."""

from __future__ import annotations

import threading
import weakref

from hal.base import ArgumentError, Lock

_linking = Lock()


class CancelEvent:
    """A flag that waits like `threading.Event`, can follow others, and stays set. Thread-safe."""

    def __init__(self) -> None:
        self._event = threading.Event()
        # Followers keep their leaders alive, and so a chain whole. A leader keeps nothing.
        self._leaders: set[CancelEvent] = set()
        self._followers: weakref.WeakSet[CancelEvent] = weakref.WeakSet()

    def set(self) -> None:
        """Set this, and all that follow it, directly or through others."""
        with _linking:
            pending = [self]
            while pending:
                if not (event := pending.pop()).is_set():
                    event._event.set()
                    pending += event._followers

    def is_set(self) -> bool:
        """Whether this, or an event that it follows, has been set."""
        return self._event.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Sleep until this is set or the seconds have passed, and tell whether it is set."""
        return self._event.wait(timeout)

    def follow(self, *leaders: CancelEvent) -> None:
        """Become set when any of `leaders` does, or now if one is. No leader is affected."""
        for leader in leaders:
            if not isinstance(leader, CancelEvent):
                raise ArgumentError(f"only a hal.CancelEvent can be followed, not {leader!r}")
        with _linking:
            for leader in leaders:
                self._leaders.add(leader)
                leader._followers.add(self)
                if leader.is_set():
                    self.set()

    def __repr__(self) -> str:
        return f"<CancelEvent, {'set' if self.is_set() else 'not set'}>"
