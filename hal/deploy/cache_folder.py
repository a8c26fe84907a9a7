"""One model's folder in the compile cache.

Its files are containers that appear by renaming and are never written again, so they can be mapped
and need no lock. A blob is known by its digest, and is written only if no file has it yet.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from hal.base import Array, ModelError, UnsupportedError, page_out
from hal.deploy.cache_key import digest_of
from hal.deploy.container import Reader, Writer, opened
from hal.kernels.cache import make_private, model_limit


class CacheFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.indexes: dict[Path, dict[str, Any]] = {}
        """Of the files that `scan` has found, the oldest first. A removed file stays readable."""
        self._present: set[Path] = set()
        self._was_damaged = False
        self._places: dict[str, tuple[Reader, int]] = {}
        self._writer: Writer
        self.scan()
        with suppress(OSError):  # A read-only cache still serves.
            os.utime(path)

    def scan(self) -> None:
        with suppress(ModelError), self._removed_if_damaged():
            self._present = set(self.path.glob("*.hal"))
            for path in sorted(self._present - {*self.indexes}, key=os.path.getmtime):
                with opened(path) as file:
                    file.map()
                for number, digest in enumerate(file.index["digests"]):
                    self._places[digest] = file, number
                self.indexes[path] = file.index

    def __contains__(self, digest: str) -> bool:
        """Whether a file has a blob, be it the one that is being written."""
        place = self._places.get(digest)
        return bool(place and place[0].path in self._present) or digest in self._writer.numbers

    def blob(self, digest: str) -> Array:
        """Raises `ModelError` if it is missing or damaged."""
        with self._removed_if_damaged():
            file, number = self._places[digest]
            return file.blob(number)

    def page_out(self, digest: str) -> None:
        if digest in self._places:
            with suppress(ModelError):
                page_out(self.blob(digest))

    def add(self, content: bytes | Array) -> str:
        """Put a blob in the file that is being written, unless an earlier one has it."""
        data = np.frombuffer(content, np.uint8)
        if (digest := xxh3_128_hexdigest(data.data)) not in self:
            self._writer.add(data, digest)
        page_out(data)
        return digest

    @contextmanager
    def new_file(self, name: str | None = None) -> Iterator[dict[str, Any]]:
        """Gives its index to fill. By default it is named by its contents, so twins replace it."""
        make_private(self.path.parents[1])
        self.path.mkdir(parents=True, exist_ok=True)
        partial, index = self.path / f"{os.urandom(16).hex()}.partial", dict[str, Any]()
        try:
            with partial.open("wb") as file:
                self._writer = Writer(file)
                yield index
                self._writer.finish(index := {**index, "digests": list(self._writer.numbers)})
            partial.replace(self.path / f"{name or digest_of(index)}.hal")
        finally:
            partial.unlink(missing_ok=True)
        self.scan()
        _evict(self.path.parent)

    @contextmanager
    def _removed_if_damaged(self) -> Iterator[None]:
        """Its files refer to each other, so it must be written afresh."""
        try:
            yield
        except (KeyError, ModelError, OSError, UnsupportedError) as error:
            if not self._was_damaged:
                shutil.rmtree(self.path, ignore_errors=True)
            self._was_damaged, self._present = True, set()
            raise ModelError(f"the compile cache has lost a part of {self.path}") from error


def _evict(models: Path) -> None:
    """Remove the folders of the least recently used models."""
    folders, room = [], model_limit()
    for path in models.iterdir():
        with suppress(OSError):
            size = sum(one.stat().st_size for one in path.iterdir())
            folders.append((path.stat().st_mtime_ns, size, path))
    for _, size, path in sorted(folders, reverse=True):
        if size > room:
            shutil.rmtree(path, ignore_errors=True)
        else:
            room -= size
