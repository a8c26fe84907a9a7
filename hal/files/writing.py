"""Writing results, so that a failure loses no file."""

import hashlib
import os
import re
import shutil
import stat
import sys
import tempfile
import urllib.parse
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from hal.base import Array, FileError

_LONGEST_MEMBER = 2**16 - 1  # Bytes of a name in a zip file.
_LONGEST_NAME = 255


def archive_key(name: str) -> str:
    """The name, unless unzipping would lead out of its folder, or zip would cut it at a NUL."""
    is_unsafe = re.search(r"(^|[/\\])\.\.[/\\]|\0", name)
    return urllib.parse.quote(name, safe="") if is_unsafe else name


def write_arrays(path: Path, arrays: Mapping[str, Array], *, comment: str = "") -> None:
    """Write a .npz file, in which each array has the `archive_key` of its name."""
    members = {archive_key(name): array for name, array in arrays.items()}
    if len(members) < len(arrays):
        raise FileError(f"cannot write {path}: two of {list(arrays)} would have the same key")
    if any(len(f"{key}.npy".encode()) > _LONGEST_MEMBER for key in members):
        raise FileError(f"cannot write {path}: a name in it would exceed {_LONGEST_MEMBER} bytes")
    # np.savez takes the names as keywords, and so refuses an array called "file".
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.comment = comment.encode()
        for key, array in members.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def with_ending(path: Path, ending: str) -> Path:
    """The path and the ending. Of a name that would be too long, the last part becomes a digest."""
    longest = _LONGEST_NAME
    with suppress(OSError):
        if sys.platform != "win32":
            stated = os.pathconf(_nearest(path.parent), "PC_NAME_MAX")
            # A file system that counts characters states several times more.
            longest = stated if 0 < stated < longest else longest
    name = path.name
    if len(os.fsencode(name + ending)) > longest:
        ending = f"~{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}{ending}"
        while name and len(os.fsencode(name + ending)) > longest:
            name = name[:-1]
    return path.parent / (name + ending)


def check_destinations(
    paths: Collection[Path | None], *, sources: Iterable[Path | None], parents: bool = False
) -> None:
    """Raise, before the work, what can be foreseen about writing these files, and leave no trace.

    None of them may replace a source or another. With `parents`, missing folders will be made.
    """
    check_apart(paths, sources)
    tried = set()
    for path in filter(None, paths):
        with writing(path):
            if (target := replaceable(path)) and (start := target.parent) not in tried:
                tried.add(start)
                if parents and _nearest(path).exists():  # A link that leads nowhere stays so.
                    start = _nearest(start)
                with _scratch(start) as scratch:
                    Path(scratch, target.relative_to(start)).mkdir(parents=True)


def check_apart(paths: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    taken = {os.path.realpath(path): "reads" for path in sources if path}
    for path in filter(None, paths):
        if use := taken.get(real := os.path.realpath(path)):
            raise FileError(f"cannot write {path}: this command also {use} it")
        taken[real] = "writes another result to"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write the file `path`, so that one that exists gives way only to a complete one."""
    with writing(path):
        target = replaceable(path)
        with _scratch(target and target.parent) as folder:
            yield (partial := Path(folder, path.name))
            if target:
                inherit(partial, target)
                partial.replace(target)
            else:
                with partial.open("rb") as source, open_stream(path) as stream:
                    shutil.copyfileobj(source, stream)


def make_folder(path: Path) -> None:
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """A context that turns an `OSError` into a `FileError` that names the file."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error


def replaceable(path: Path) -> Path | None:
    """The file behind any links. None for a pipe, a device or our own output, which must stay."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(mode := path.stat().st_mode):
            raise FileError(f"cannot write {path}: it is a folder")
        if _own_descriptor(path):
            return None
        if not os.access(path, os.W_OK):  # Renaming asks only for the folder's permission.
            raise FileError(f"cannot write {path}: it is read-only")
        if not stat.S_ISREG(mode):
            return None
    return path.resolve()


def _scratch(parent: Path | None) -> tempfile.TemporaryDirectory[str]:
    """Nobody else can enter it, so a private file's successor is private throughout."""
    return tempfile.TemporaryDirectory(".partial", ".hal-", parent)


def _nearest(path: Path) -> Path:
    """The path, or else the nearest one above it that exists."""
    return next(filter(os.path.lexists, [path, *path.parents]), path)


def _own_descriptor(path: Path) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):  # The descriptor may be closed.
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def open_stream(path: Path) -> BinaryIO:
    if descriptor := _own_descriptor(path):
        print(end="", flush=True)  # What has been printed comes first.
        # Opening /dev/stdout again would empty the file that the shell sends it to.
        return os.fdopen(os.dup(descriptor), "wb")
    return path.open("wb")


def inherit(new: Path, old: Path) -> None:
    """Give a file the permissions and owners of the one that it will replace, if there is one."""
    if sys.platform != "win32" and old.exists():  # On Windows they come from the folder.
        status = old.stat()
        # Only root may give a file away, and some file systems have neither owners nor modes.
        for owner, group in [(-1, status.st_gid), (status.st_uid, -1)]:
            with suppress(OSError):
                os.chown(new, owner, group)
        with suppress(PermissionError):
            new.chmod(status.st_mode & 0o777)
