"""Reading users' files. Nothing is ever unpickled."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hal.base import BFLOAT16, Array, FileError

COMPILED = b"\x89HAL\r\n\x1a\n"
"""The start of a .hal file. As in PNG, a transfer as text would change it."""
_MAGIC_NUMBERS = (np.lib.format.MAGIC_PREFIX, b"PK")


def as_pointer(content: bytes) -> str | None:
    """What to call a file that only stands for the one that was meant."""
    is_pointer = content.startswith(b"version https://git-lfs")
    return "a Git LFS pointer; run `git lfs pull`" if is_pointer else None


@contextmanager
def reading(path: Path) -> Iterator[io.BufferedReader]:
    """The open file. Whatever is raised meanwhile becomes a `FileError` that names it."""
    try:
        with path.open("rb") as file:
            if complaint := as_pointer(file.peek()):
                raise ValueError(f"it is {complaint}")
            yield file
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # Each decoder has several for a damaged file.
        raise FileError(f"cannot read {path}: {error}") from error


def stamp(path: Path | str) -> tuple[int, ...] | None:
    """A file's identity, size and times, which differ once it is written, replaced or removed."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return ()  # A pipe is written to while it is read.
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The one array of a .npy file, or the named arrays of a .npz file."""
    with reading(path) as file:
        # np.load takes anything else for a pickle, and advises allowing that.
        if not file.peek().startswith(_MAGIC_NUMBERS):
            raise ValueError("it is not a .npy or .npz file")
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return _typed(loaded)
        # NumPy gives bytes for a member that is no .npy file.
        return {key: _typed(np.asarray(member)) for key, member in loaded.items()}


def _typed(array: Array) -> Array:
    """NumPy saves bfloat16 as two bytes of no type."""
    return array.view(BFLOAT16) if array.dtype == "V2" else array
