"""A model on the images of a folder."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from hal.base import Array, FileError, ShapeError
from hal.base.processors import processor_count
from hal.batch.preparation import ImageReader
from hal.batch.samples import evaluate_batch
from hal.batch.stamps import stamp_of
from hal.function.function import Function

_MOST_READERS = 8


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


def results_of(futures: Iterable[Any], limit: Callable[[], int]) -> Iterator[Any]:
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
        for batch in results_of(reading, lambda: readers + 1):
            yield from job.evaluate(function, batch)
