"""A model on the images of a folder, in this process or on the workers of a Dask cluster."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from hal.base import Array, DeviceError, FileError, HalError, ShapeError, needing
from hal.base.processors import processor_count
from hal.batch.preparation import ImageReader
from hal.batch.resident import ResidentModel
from hal.batch.samples import evaluate_batch
from hal.batch.stamps import stamp_of
from hal.function.function import Function
from hal.symbolic.integers import ceil_div
from hal.terminal.text import say

_MOST_READERS = 8
_IMAGES_PER_TASK = 16  # At least, since the scheduler spends about a millisecond on each task.
_TASKS_PER_THREAD = 4  # Results are taken in order, so the others need work while one is slow.


@dataclass(frozen=True)
class Result:
    file: str
    """Relative to the folder."""
    device: str
    outputs: Mapping[str, Array]
    """The image's outputs, with no batch axis."""
    stamp: str


@dataclass(frozen=True)
class Skipped:
    cause: str
    """A message that names the file."""


ImageOutcome: TypeAlias = Result | Skipped
_Batch: TypeAlias = dict[str, tuple[str, Array] | Skipped]
"""The stamp and the sample of each file."""


@dataclass(frozen=True)
class FolderJob:
    """All that is needed to evaluate some of a folder's images, but the function."""

    folder: Path
    reader: ImageReader
    batch_size: int
    others: Mapping[str, Array]
    """The model's other inputs, which go with every batch as they are."""
    stamp_prefix: str

    def read(self, files: Sequence[str]) -> _Batch:
        batch: _Batch = {}
        for file in files:
            try:
                # Stamped first, so that an image that changes meanwhile is evaluated again.
                path = self.folder / file
                batch[file] = stamp_of(path, self.stamp_prefix), self.reader.read(path)
            except (FileError, ShapeError) as error:
                batch[file] = Skipped(str(error))
        return batch

    def evaluate(self, function: Function, batch: _Batch) -> Iterator[ImageOutcome]:
        outputs = {}
        if samples := [one[1] for one in batch.values() if not isinstance(one, Skipped)]:
            stacked = {self.reader.field.name: np.stack(samples)}
            outputs = evaluate_batch(function, stacked, self.others)
        rows = zip(*outputs.values(), strict=True)
        for file, one in batch.items():
            if isinstance(one, Skipped):
                yield one
            else:
                arrays = dict(zip(outputs, map(np.asarray, next(rows)), strict=True))
                yield Result(file, function.device.info.spec, arrays, stamp=one[0])


def in_groups(files: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    return (files[start : start + size] for start in range(0, len(files), size))


def _results_of(futures: Iterable[Any], limit: Callable[[], int]) -> Iterator[Any]:
    """Results in order. Taking a future starts its task, and at most `limit()` are unfinished."""
    pending: deque[Any] = deque()
    for future in futures:
        pending.append(future)
        while len(pending) >= limit():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def run_here(job: FolderJob, files: Sequence[str], function: Function) -> Generator[ImageOutcome]:
    """An outcome for each file, in order. Threads read the next batches meanwhile."""
    readers = min(processor_count(), _MOST_READERS)
    with ThreadPoolExecutor(readers) as threads:
        reading = (threads.submit(job.read, group) for group in in_groups(files, job.batch_size))
        for batch in _results_of(reading, lambda: readers + 1):
            yield from job.evaluate(function, batch)


def run_on_cluster(
    job: FolderJob, files: Sequence[str], model: ResidentModel, scheduler: str
) -> Generator[ImageOutcome]:
    """An outcome for each file, in `run_here`'s batches. Dask repeats a dead worker's tasks."""
    with needing("dask"):
        import distributed

    job = replace(job, folder=job.folder.absolute())
    groups = in_groups(files, ceil_div(_IMAGES_PER_TASK, job.batch_size) * job.batch_size)
    try:
        with distributed.Client(scheduler, set_as_default=False) as client:

            def threads() -> int:
                return sum(client.nthreads().values())

            if not threads():
                say(f"the cluster at {scheduler} has no worker yet; waiting for one")
            tasks = (client.submit(_task, job, group, model, pure=False) for group in groups)
            for outcomes in _results_of(tasks, lambda: _TASKS_PER_THREAD * max(threads(), 1)):
                yield from outcomes
    except HalError as error:
        raise type(error)(f"on a worker: {error}") from error
    except Exception as error:  # Dask has many, and passes on whatever a worker raised.
        raise DeviceError(
            f"cannot run on the cluster at {scheduler}: {type(error).__name__}: {error}"
        ) from error


def _task(job: FolderJob, files: Sequence[str], model: ResidentModel) -> list[ImageOutcome]:
    if not (job.folder.is_dir() and model.path.is_file()):
        raise FileError(f"every worker must see {model.path} and {job.folder} at these paths")
    function = model.function()
    batches = map(job.read, in_groups(files, job.batch_size))
    return [outcome for batch in batches for outcome in job.evaluate(function, batch)]
