"""What a worker's work is handed."""

import logging
from collections.abc import MutableMapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from hal.base import ArgumentError
from hal.core import Device, Queue
from hal.worker.cancel import CancelEvent


class WorkerLog(logging.LoggerAdapter[logging.Logger]):
    """Logs to `hal.worker`. Each record has the `worker`'s name, and its `progress`."""

    def __init__(self, worker: str) -> None:
        super().__init__(logging.getLogger("hal.worker"))
        self._worker = worker
        self.fraction = 0.0
        """The last progress reported, from 0 to 1."""

    def progress(self, done: float, total: float = 1) -> None:
        """Report how far the work has come. This also logs at the level INFO."""
        if not (isinstance(done, Real) and isinstance(total, Real) and 0 <= done <= total):
            raise ArgumentError(f"progress must lie between 0 and {total!r}, not at {done!r}")
        self.fraction = done / total if total else 1.0
        self.info("%s: %.0f%% done", self._worker, 100 * self.fraction, stacklevel=2)

    def process(
        self, msg: Any, kwargs: MutableMapping[str, Any]
    ) -> tuple[Any, MutableMapping[str, Any]]:
        extra = {"worker": self._worker, "progress": self.fraction, **(kwargs.get("extra") or {})}
        return msg, {**kwargs, "extra": extra}


@dataclass(frozen=True, kw_only=True)
class WorkerContext:
    """The argument of a worker's work."""

    device: Device
    queue: Queue
    """The worker's own queue, which has finished before the result is given."""
    log: WorkerLog
    cancel: CancelEvent
    arg: Any
    initial_delay: float
    """In seconds."""

    @property
    def device_id(self) -> int:
        """The device's index within its backend."""
        return self.device.info.index
