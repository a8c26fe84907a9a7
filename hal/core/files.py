"""Reading and writing users' files. Nothing is ever pickled or unpickled."""

import functools
import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import FileError

_MAGIC_NUMBERS = (np.lib.format.MAGIC_PREFIX, b"PK")


@contextmanager
def reading(path: Path) -> Iterator[io.BufferedReader]:
    """The open file. Whatever is raised meanwhile becomes a `FileError` that names it."""
    try:
        with path.open("rb") as file:
            if file.peek().startswith(b"version https://git-lfs"):
                raise ValueError("it is a Git LFS pointer; run `git lfs pull`")
            yield file
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error
    except Exception as error:  # Each decoder has several for a damaged file.
        raise FileError(f"cannot read {path}: {error}") from error


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The one array of a .npy file, or the named arrays of a .npz file."""
    with reading(path) as file:
        # np.load takes anything else for a pickle, and advises allowing that.
        if not file.peek().startswith(_MAGIC_NUMBERS):
            raise ValueError("it is not a .npy or .npz file")
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        # NumPy gives bytes for a member that is no .npy file.
        return {key: np.asarray(member) for key, member in loaded.items()}


def read_lines(path: Path) -> list[str]:
    """The lines of a text file, without the blank ones at its end."""
    with reading(path) as file, io.TextIOWrapper(file, "utf-8-sig") as decoded:
        try:
            text = decoded.read().rstrip()
        except UnicodeDecodeError as error:
            raise ValueError(f"save it as UTF-8 ({error})") from error
    if not text:
        raise FileError(f"{path} is empty")
    return [line.strip() for line in text.split("\n")]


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
    with _writing(path):
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing_lines(path: Path) -> Iterator[Callable[[str], None]]:
    """A function that writes a line at once. A file that exists gives way only to the first."""
    with _writing(path), ExitStack() as stack:
        opened = functools.cache(lambda: stack.enter_context(path.open("w", encoding="utf-8")))
        yield lambda line: print(f"{line}\n", end="", file=opened(), flush=True)


def make_folder(path: Path) -> None:
    with _writing(path):
        path.mkdir(parents=True, exist_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
