"""The compile cache. It is disposable: whatever is missing or damaged is built again."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

from hal.core.errors import FileError


def cache_folder() -> Path:
    chosen = os.environ.get("HAL_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("hal")


def cached_build(target: str, source: str, build: Callable[[Path], object]) -> Path:
    """The file that `build` makes from `source`, built only if no intact copy is at hand.

    `target` must spell out all else that shapes the result: compiler, flags, hardware. `build`
    writes to the path it is given, inside a private scratch folder.

    A file is named by the digest of its contents, which is checked before use, since loading a
    truncated library kills the process. Files appear by renaming, so builders need no lock.
    """
    folder = cache_folder() / _digest(target.encode()) / _digest(source.encode())
    try:
        for path in folder.glob("*.bin"):
            if path.stem == _digest(path.read_bytes()):
                return path
        for level in (folder.parent.parent, folder.parent, folder):
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            built = Path(scratch, "built")
            build(built)
            return built.replace(folder / f"{_digest(built.read_bytes())}.bin")
    except OSError as error:
        raise FileError(
            f"cannot use the compile cache: {error}; set HAL_CACHE_DIR to a writable folder"
        ) from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
