"""Reading and writing users' files. Nothing is ever pickled or unpickled."""

import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import FileError

_MAGIC_NUMBERS = (np.lib.format.MAGIC_PREFIX, b"PK")


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The one array of a .npy file, or the named arrays of a .npz file."""
    try:
        with path.open("rb") as file:
            # np.load takes anything else for a pickle, and advises allowing that.
            if not file.peek().startswith(_MAGIC_NUMBERS):
                raise ValueError("it is not a .npy or .npz file")
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # NumPy, zipfile and zlib each have several for a damaged file.
        raise FileError(f"cannot read {path}: {error}") from error


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .npz file."""
    # np.savez takes the names as keywords, and so refuses an array called "file".
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def check_destinations(paths: Iterable[Path | None], *, sources: Iterable[Path | None]) -> None:
    """Raise if writing these files would lose a source, or another of them."""
    taken = {os.path.realpath(path): "reads" for path in sources if path}
    for path in filter(None, paths):
        if use := taken.get(real := os.path.realpath(path)):
            raise FileError(f"cannot write {path}: this command also {use} it")
        if path.is_dir():
            raise FileError(f"cannot write {path}: it is a folder")
        taken[real] = "writes another result to"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write the file `path`, so that one that exists gives way only to a complete one."""
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
