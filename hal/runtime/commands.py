"""Work that is enqueued together many times."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from hal.base import HalError
from hal.base.boundary import ErrorBoundary, blame
from hal.core import Kernel, Queue
from hal.core.program import Launch, Replay, has_failed

A = TypeVar("A")
T = TypeVar("T")
_Entry = tuple[str, Kernel | Sequence[Launch]]


class CommandList:
    """Kernels and launches that replay on one queue, without Python between them where it can.

    An error calls each by its label, or else by its name. Launches must keep their memory alive.
    """

    def __init__(
        self, work: Sequence[Kernel | list[Launch]], queue: Queue, labels: Sequence[str] = ()
    ) -> None:
        self._work, self._queue, self._boundary = work, queue, ErrorBoundary(queue.device.info.spec)
        entries: list[_Entry] = []
        for one, label in itertools.zip_longest(work, labels):
            if isinstance(one, list):
                entries.append((label, one))
            elif one.window.size:
                one.claim(queue)
                launches = one.launches
                entries.append((label or one.name, one if launches is None else list(launches)))
        self._replays: list[tuple[Replay, list[_Entry]]] = []
        for are_launches, run in itertools.groupby(entries, lambda one: isinstance(one[1], list)):
            group = list(run)
            if not are_launches:
                self._replays += [(_replay_of(one[1]), [one]) for one in group]
            elif launches := [launch for _, own in group for launch in _launches(own)]:
                self._replays.append((self._call(queue.device.record, launches, group), group))

    def replay(self) -> None:
        for replay, group in self._replays:
            self._call(replay, self._queue, group)

    def _call(self, function: Callable[[A], T], argument: A, group: Sequence[_Entry]) -> T:
        try:
            with self._boundary:
                return function(argument)
        except HalError as error:
            failed = [x for x in group if any(has_failed(one, error) for one in _launches(x[1]))]
            # A backend's own replay does not tell which of its launches failed.
            first, *others = dict.fromkeys(label for label, _ in failed or group)
            blame(error, f"between {first} and {others[-1]}" if others else first)
            raise


def _launches(work: Kernel | Sequence[Launch]) -> Sequence[Launch]:
    return work if isinstance(work, list) else ()


def _replay_of(kernel: Kernel | Sequence[Launch]) -> Replay:
    assert isinstance(kernel, Kernel)
    return lambda queue: kernel.enqueue(kernel.window, queue)
