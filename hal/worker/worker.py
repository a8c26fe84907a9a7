"""A cancellable thread bound to a device."""

import itertools
import numbers
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, Self, TypeVar, cast

from hal.base import ArgumentError, CancelledError, StateError, TimedOutError
from hal.base.cancelling import IS_CANCELLED
from hal.plugin import selection
from hal.runtime.spare_queues import return_with, take_queue
from hal.worker.cancel import CancelEvent
from hal.worker.context import WorkerContext, WorkerLog
from hal.worker.job import listing, started

T = TypeVar("T")

_numbers = itertools.count(1)


class Worker(Generic[T]):
    """Runs `work(context)` once, in a thread where `device` is current. Thread-safe.

    Cancelling is a request: work that has begun must watch `context.cancel`. As a context manager,
    a worker starts on entry, and is cancelled and waited for on exit.
    """

    _thread: threading.Thread | None = None
    _value: Any = None
    _error: BaseException | None = None
    _is_unseen = _stops_others = False

    def __init__(
        self,
        work: Callable[[WorkerContext], T],
        device: selection.DeviceSpec = None,
        arg: Any = None,
        initial_delay: float = 0.0,
        *,
        name: str | None = None,
        follow: CancelEvent | Iterable[CancelEvent] = (),
    ) -> None:
        """`follow` holds events that cancel this worker too."""
        if not callable(work):
            raise ArgumentError(f"work is a function that takes the context, not {work!r}")
        self.name = name or f"worker-{next(_numbers)}"
        opened = selection.device(device)
        self.context = WorkerContext(
            device=opened,
            queue=take_queue(opened),
            log=WorkerLog(self.name),
            cancel=CancelEvent(),
            arg=arg,
            initial_delay=_seconds(initial_delay, "initial_delay"),
        )
        return_with(self.context, self.context.queue)
        self.context.cancel.follow(*follow if isinstance(follow, Iterable) else [follow])
        self._work, self._finished = work, threading.Event()

    def start(self) -> Self:
        """Start the thread, and return this worker."""
        with listing:
            if self._thread is not None:
                raise StateError(f"{self.name} has been started already; make a new worker")
            # Without a delay the work begins now, so that an early cancel has no race to win.
            is_due = not self.context.initial_delay and not self.context.cancel.is_set()
            # Python would wait for any other thread before hal could cancel it at exit.
            self._thread = threading.Thread(None, self._run, self.name, [is_due], daemon=True)
            self._thread.start()
            started.add(self)
        return self

    def cancel(self) -> None:
        """Set the cancel event, which also ends the initial delay. Never waits."""
        self.context.cancel.set()

    @property
    def done(self) -> bool:
        """Whether the worker has finished. Never waits."""
        return self._finished.is_set()

    @property
    def progress(self) -> float:
        """What the work last reported to its log, from 0 to 1."""
        return self.context.log.fraction

    def result(self, timeout: float | None = None) -> T:
        """Wait, and give the work's value or raise its exception, cancelled or not.

        If the work was cancelled before it began, this raises `CancelledError`.
        """
        if self._thread is None:
            raise StateError(f"{self.name} has not been started")
        if self._thread is threading.current_thread():
            raise StateError(f"{self.name} cannot wait for itself")
        if not self._finished.wait(None if timeout is None else _seconds(timeout, "timeout")):
            raise TimedOutError(f"{self.name} is still running after {timeout} s")
        self._is_unseen = False
        if self._error is not None:
            raise self._error
        return cast(T, self._value)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.cancel()
        self._finished.wait()

    def __del__(self) -> None:
        self._report()

    def __repr__(self) -> str:
        return f"<Worker {self.name!r} on {self.context.device.info.spec}>"

    def _run(self, is_due: bool) -> None:
        context = self.context
        IS_CANCELLED.set(context.cancel.is_set)
        try:
            if is_due or not context.cancel.wait(context.initial_delay):
                with selection.preferring(context.device), context.device.current(context.queue):
                    try:  # Caught here, an error meets no context manager that might translate it.
                        self._value = self._work(context)
                    except BaseException as error:
                        self._error, self._is_unseen = error, True
                context.queue.synchronize()
            else:
                self._error = CancelledError(f"{self.name} was cancelled before its work began")
        except BaseException as error:
            self._error, self._is_unseen = self._error or error, True
        self._finished.set()
        del self  # An error's traceback leads here, and would keep the work's tensors in a cycle.

    def _report(self) -> None:
        """Log an error that nobody has seen."""
        if self._is_unseen:
            self._is_unseen, log = False, self.context.log
            log.error("%s failed, and nobody asked why", self.name, exc_info=self._error)

    def _lose_thread(self) -> None:
        """A forked child has no such thread, and leaves it to the parent to report errors."""
        self._is_unseen = False
        if not self.done:
            self._error = StateError(f"{self.name} runs in the process that this was forked from")
            self._finished = threading.Event()
            self._finished.set()


def _seconds(value: float, name: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= value <= threading.TIMEOUT_MAX:
        raise ArgumentError(f"{name} must be a finite number of seconds from 0 up, not {value!r}")
    return float(value)
