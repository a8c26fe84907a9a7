"""Writing results, so that a failure loses no file."""

import functools
import itertools
import os
import re
import shutil
import stat
import tempfile
import urllib.parse
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import FileError

_LONGEST_MEMBER = 2**16 - 1  # Bytes of a name in a zip file.


def archive_key(name: str) -> str:
    """The name, unless unzipping would lead out of its folder, or zip would cut it at a NUL."""
    is_unsafe = re.search(r"(^|[/\\])\.\.[/\\]|\0", name)
    return urllib.parse.quote(name, safe="") if is_unsafe else name


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .npz file, in which each array has the `archive_key` of its name."""
    members = {archive_key(name): array for name, array in arrays.items()}
    if len(members) < len(arrays):
        raise FileError(f"cannot write {path}: two of {list(arrays)} would have the same key")
    if any(len(f"{key}.npy".encode()) > _LONGEST_MEMBER for key in members):
        raise FileError(f"cannot write {path}: a name in it would exceed {_LONGEST_MEMBER} bytes")
    # np.savez takes the names as keywords, and so refuses an array called "file".
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for key, array in members.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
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
    with _writing(path):
        target = _replaceable(path)
        # Nobody else can enter the folder, so a private file's successor is private throughout.
        with tempfile.TemporaryDirectory(".partial", ".hal-", target and target.parent) as folder:
            yield (partial := Path(folder, path.name))
            if target:
                _inherit(partial, target)
                partial.replace(target)
            else:
                with partial.open("rb") as source, _open_stream(path) as stream:
                    shutil.copyfileobj(source, stream)


@contextmanager
def writing_lines(path: Path, notify: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    """A function that writes a line at once, to a file that takes the place of `path` at the end.

    After an error that file stays, and `notify` is told its name. With no line, nothing is touched.
    """
    with _writing(path), ExitStack() as stack:
        target = _replaceable(path)

        @functools.cache
        def opened() -> BinaryIO:
            return stack.enter_context(_growing(target, notify) if target else _open_stream(path))

        def write(line: str) -> None:
            opened().write(f"{line}\n".encode())
            opened().flush()

        yield write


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


def _replaceable(path: Path) -> Path | None:
    """The file behind any links. None for a pipe, a device or our own output, which must stay."""
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(path.stat().st_mode) or _own_descriptor(path):
            return None
        if not os.access(path, os.W_OK):  # Renaming asks only for the folder's permission.
            raise FileError(f"cannot write {path}: it is read-only")
    return path.resolve()


def _own_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):  # It may be closed.
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def _open_stream(path: Path) -> BinaryIO:
    if descriptor := _own_descriptor(path):
        print(end="", flush=True)  # What has been printed comes first.
        # Opening /dev/stdout again would empty the file that the shell sends it to.
        return os.fdopen(os.dup(descriptor), "wb")
    return path.open("wb")


@contextmanager
def _growing(target: Path, notify: Callable[[str], None]) -> Iterator[BinaryIO]:
    for number in itertools.count(1):  # One that exists holds another run's results.
        partial = Path(f"{target}.partial" if number == 1 else f"{target}.{number}.partial")
        with suppress(FileExistsError):
            file = partial.open("xb")
            break
    try:
        with file:
            _inherit(partial, target)
            yield file
        partial.replace(target)
    except BaseException:
        notify(f"{target} was not written; the results so far are in {partial}")
        raise


def _inherit(new: Path, old: Path) -> None:
    """Give a file the permissions and owners of the one that it will replace, if there is one."""
    if old.exists():
        status = old.stat()
        # Only root may give a file away, and some file systems have neither owners nor modes.
        for owner, group in [(-1, status.st_gid), (status.st_uid, -1)]:
            with suppress(OSError):
                os.chown(new, owner, group)
        with suppress(PermissionError):
            new.chmod(status.st_mode & 0o777)
