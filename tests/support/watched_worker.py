"""A preload for Dask workers. It notes each load of a model, and dies once where a test says."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from hal.batch import preparation, resident


def dask_setup(worker):
    import_model, decode = resident.import_model, preparation.decode

    def noting(path, *rest):
        with Path(f"{path}.loads").open("a") as loads:
            print(os.getpid(), file=loads)
        return import_model(path, *rest)

    def dying(path, **options):
        with suppress(FileNotFoundError):
            Path(f"{path}.fatal").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return decode(path, **options)

    resident.import_model, preparation.decode = noting, dying
