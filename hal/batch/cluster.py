"""A folder's images on the workers of a Dask cluster."""

import dataclasses
from collections.abc import Generator, Sequence

from hal.base import DeviceError, FileError, HalError, needing
from hal.batch.folder import FolderJob, ImageOutcome, in_groups, results_of
from hal.batch.resident import ResidentModel
from hal.symbolic.integers import ceil_div
from hal.terminal.text import say

_IMAGES_PER_TASK = 16  # At least, since the scheduler spends about a millisecond on each task.
_TASKS_PER_THREAD = 4  # Results are taken in order, so the others need work while one is slow.


def run_on_cluster(
    job: FolderJob, files: Sequence[str], model: ResidentModel, scheduler: str
) -> Generator[ImageOutcome]:
    """An outcome for each file, in `run_here`'s batches. Dask repeats a dead worker's tasks."""
    with needing("dask"):
        import distributed

    job = dataclasses.replace(job, folder=job.folder.absolute())
    groups = in_groups(files, ceil_div(_IMAGES_PER_TASK, job.batch_size) * job.batch_size)
    try:
        with distributed.Client(scheduler, set_as_default=False) as client:

            def threads() -> int:
                return sum(client.nthreads().values())

            if not threads():
                say(f"the cluster at {scheduler} has no worker yet; waiting for one")
            tasks = (client.submit(_task, job, group, model, pure=False) for group in groups)
            for outcomes in results_of(tasks, lambda: _TASKS_PER_THREAD * max(threads(), 1)):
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
