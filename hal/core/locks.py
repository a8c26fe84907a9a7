"""A lock that survives `fork` and Ctrl-C."""

import os
import weakref
from _thread import RLock


class Lock(RLock):  # type: ignore[misc]  # It is final only in the stubs.
    """A reentrant lock that a forked child finds free, even if another thread was holding it.

    `with` enters and leaves it in C, so Ctrl-C cannot come between the lock and the block. A
    wrapper in Python would lose that, and so would keeping it across a `yield`.
    """

    def __init__(self) -> None:
        _every_lock.add(self)


_every_lock: weakref.WeakSet[Lock] = weakref.WeakSet()


def is_held_here(lock: Lock) -> bool:
    return bool(lock._is_owned())  # type: ignore[attr-defined]


def _renew_locks() -> None:
    for lock in _every_lock:
        if not is_held_here(lock):
            lock._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
