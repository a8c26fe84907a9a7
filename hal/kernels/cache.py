"""The compile cache, which is disposable: whatever is missing or damaged is built again.

A file is named by its key and by the digest of its contents, which is checked before use, since
loading a truncated library kills the process. Files appear by renaming, so processes need no lock.
They lie on shelves that each keep to their share of the limit, so no lookup lists them all.
"""

import atexit
import functools
import getpass
import hashlib
import logging
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkdtemp

import platformdirs

from hal.base import ConfigError, FileError, Lock
from hal.plugin.config import flag

_SHELVES = 16  # One for each first digit of a key.
_USUAL_MEBIBYTES = 4096
_KERNELS_BYTES = 256 << 20  # Kernels get this much of the limit, or an eighth if that is more.
_SECONDS_TO_LOAD = 60  # A file that was handed out so recently may not have been opened yet.

_log = logging.getLogger("hal")
_building: dict[str, Lock] = {}
_spared: set[str] = set()
"""The keys of builds that the cache could not take, which lie in the spare folder."""


def cached_build(target: str, source: str, build: Callable[[Path], object]) -> Path:
    """The file that `build` makes from `source`, built only if no intact copy is at hand.

    `target` must spell out all else that shapes the result: compiler, flags, hardware. `build`
    writes to the path it is given, inside a private scratch folder. Load the file at once, as it
    may be evicted later.
    """
    key, limit = _digest(f"{len(target)} {target}{source}".encode()), _kernel_limit()
    with _building.setdefault(key, Lock()):  # Two threads that need one file build it once.
        own = _own_folder()
        if found := _intact(own, key) or (key in _spared and _intact(_spare_folder(), key)):
            return found
        try:
            return _built(own, key, build, limit)
        except OSError as error:
            raise FileError(
                f"cannot build in a temporary folder: {error}; set TMPDIR to a writable one"
            ) from error


def models_folder() -> Path:
    """Where compiled models are kept. Raises `OSError` if that cannot be trusted."""
    make_private(folder := _own_folder())
    return folder / "models"


def model_limit() -> int:
    """The bytes that they may take."""
    return _limit() - _kernel_limit() if flag("HAL_CACHE_MODELS", default=True) else 0


def lend_cache(variable: str, usual: Path | None = None) -> bool:
    """Help a compiler or a driver that fails if it cannot write below the home folder.

    Tells whether that is so. Unless the user has set its `variable`, that then gets a folder in our
    cache, or else one that lasts until exit. `usual` is its own choice, by default in ~/.cache.
    """
    home = os.environ.get("HOME") or os.devnull
    caches = os.environ.get("XDG_CACHE_HOME") or Path(home, ".cache")
    if sys.platform == "win32" or _can_write(usual or Path(caches)):
        return False
    if not os.environ.get(variable):
        os.environ[variable] = str(_folder_for(variable))
    return True


def _folder_for(variable: str) -> Path:
    for root in (_own_folder, _spare_folder):
        try:
            make_private(root())
            (folder := root() / variable.lower()).mkdir(exist_ok=True)
            TemporaryFile(dir=folder).close()
            return folder
        except OSError as error:
            failure = error
    raise FileError(f"{failure}; set HAL_CACHE_DIR to a writable folder") from failure


def _can_write(folder: Path) -> bool:
    """Or make it, if it is missing."""
    nearest = next(filter(os.path.lexists, [folder, *folder.parents]), folder)
    return os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()


def _built(own: Path, key: str, build: Callable[[Path], object], limit: int) -> Path:
    with TemporaryDirectory(prefix="hal-", ignore_cleanup_errors=True) as scratch:
        build(built := Path(scratch, "built.bin"))
        content = built.read_bytes()
    try:
        return _stored(own, key, content, limit)
    except OSError as error:
        _warn_once(own, error.strerror or str(error))
    _spared.add(key)
    return _stored(_spare_folder(), key, content, limit)


def _intact(folder: Path, key: str) -> Path | None:
    with suppress(OSError):
        _check_private(folder)
        for name in os.listdir(shelf := folder / key[0]):  # noqa: PTH208
            if name.startswith(key) and name == _name(key, (shelf / name).read_bytes()):
                with suppress(OSError):  # A read-only cache still serves.
                    os.utime(shelf / name)
                return shelf / name
    return None


def _stored(folder: Path, key: str, content: bytes, limit: int) -> Path:
    make_private(folder)
    (shelf := folder / key[0]).mkdir(exist_ok=True)
    _evict(shelf, room=limit // _SHELVES - len(content))
    partial = shelf / f"{os.urandom(16).hex()}.partial"
    try:
        partial.write_bytes(content)
        return partial.replace(shelf / _name(key, content))
    finally:
        partial.unlink(missing_ok=True)


def _evict(shelf: Path, room: int) -> None:
    """Remove the least recently used files, and with them what killed builders left."""
    files = []
    for path in shelf.iterdir():
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime, status.st_size, path))
    for used, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0 and abs(time.time() - used) > _SECONDS_TO_LOAD:
            with suppress(FileNotFoundError, PermissionError):  # Windows keeps what is loaded.
                path.unlink()


def _own_folder() -> Path:
    chosen = os.environ.get("HAL_CACHE_DIR")
    root = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("hal")
    if sys.platform == "win32":
        return root / f"user-{getpass.getuser()}"
    return root / f"user-{os.geteuid()}"


@functools.cache
def _spare_folder() -> Path:
    """Stands in for a cache that cannot be written, until the process ends."""
    atexit.register(shutil.rmtree, folder := mkdtemp(prefix="hal-"), ignore_errors=True)
    return Path(folder)


def make_private(folder: Path) -> None:
    for one in (folder.parent, folder):
        one.mkdir(mode=0o700, parents=True, exist_ok=True)
    _check_private(folder)


def _check_private(folder: Path) -> None:
    """Whoever can write there can run code as this user. Windows has no such modes to read."""
    if sys.platform == "win32":
        return
    status = folder.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError("it is a link, or other users can write to it")


def _kernel_limit() -> int:
    return max(min(_limit(), _KERNELS_BYTES), _limit() // 8)


def _limit() -> int:
    chosen = os.environ.get("HAL_CACHE_MB", "").strip() or str(_USUAL_MEBIBYTES)
    if not chosen.isdecimal():
        raise ConfigError(f"HAL_CACHE_MB must be a whole number of mebibytes, not {chosen!r}")
    return int(chosen) << 20


@functools.cache
def _warn_once(folder: Path, cause: str) -> None:
    _log.warning(
        "cannot use the compile cache %s: %s. Each process will compile anew; "
        "set HAL_CACHE_DIR to a writable folder",
        folder,
        cause,
    )


def _name(key: str, content: bytes) -> str:
    return f"{key}-{_digest(content)}.bin"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
