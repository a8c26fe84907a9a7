"""The inputs of a thread's last evaluation, from which any of its tensors can be computed again."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from hal.base import Array, StateError
from hal.core import HostDevice, Tensor
from hal.runtime.arguments import Feeds
from hal.runtime.caches import Caches

_SMALL_BYTES = 1 << 14


class Inputs(NamedTuple):
    feeds: Feeds
    caches: Caches
    marks: dict[str, object]


class LastInputs(threading.local):
    """They are the caller's own, since copies would cost every evaluation time and memory."""

    last: Inputs | None = None

    def by_name(self) -> Feeds | None:
        return self.last and {**self.last.feeds, **self.last.caches.tensors()}

    def unchanged(self, wanted: str) -> tuple[Feeds, Caches]:
        if self.last is None:
            raise StateError(
                f'cannot read "{wanted}": this thread has evaluated nothing yet, or nothing since '
                f"the state was truncated"
            )
        feeds, caches, marks = self.last
        for name, mark in marks.items():
            if _mark(feeds[name]) != mark:
                raise StateError(
                    f'cannot read "{wanted}": the input "{name}" has changed since the evaluation; '
                    f"read first, or feed a copy"
                )
        return feeds, caches


def marked(feeds: Feeds, caches: Caches, callers: Iterable[str]) -> Inputs:
    """`callers` names the feeds that may yet change, which the state does not."""
    return Inputs(feeds, caches, {name: _mark(feeds[name]) for name in callers if name in feeds})


def _mark(feed: Array | Tensor) -> object:
    """The host's memory or its checksum, or else the count of writes."""
    if isinstance(feed, Tensor):
        if not isinstance(feed.device, HostDevice):
            return feed.allocation.writes
        feed = feed.device.view(feed)
    if feed.nbytes <= _SMALL_BYTES:
        return feed.tobytes()
    return xxh3_64_intdigest(feed.ravel("K").view(np.uint8).data)
