"""Telling whether a result that exists is the one that a run would give.

A result's *stamp* is `MODEL-OPTIONS-IMAGE`: digests of content, and never of a path or a time.
"""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from hal.base import ArgumentError, Array, FileError
from hal.files.reading import reading

_DIGITS = 12
_CAUSES = (
    "they were made by another model, or have no stamp",
    "they were made with other options, labels or inputs",
    "their images have changed, or are not in this folder",
)
"""What it means if a stamp differs first in each of its parts."""


def stamp_prefix(model: object, options: object, others: Mapping[str, Array]) -> str:
    """What all stamps of a run begin with. `model` and `options` are known by their `repr`."""
    arrays = [(name, x.dtype, x.shape, _digest(x.tobytes())) for name, x in others.items()]
    parts = (model, (options, sorted(arrays)))
    return "".join(f"{_digest(repr(part).encode())}-" for part in parts)


def stamp_of(image: Path, prefix: str) -> str:
    with reading(image) as file:
        return prefix + hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGITS]


class Resumption:
    """Decides which of the earlier results for a folder still hold."""

    def __init__(self, prefix: str, folder: Path, files: Iterable[str]) -> None:
        self._prefix, self._folder, self._files = prefix, folder, frozenset(files)
        self._causes: set[int] = set()
        self.kept: set[str] = set()

    def keeps(self, file: str, stamp: str) -> bool:
        if not stamp.startswith(self._prefix):
            self._causes.add(1 if stamp.startswith(self._prefix[:_DIGITS]) else 0)
            return False
        with suppress(FileError):  # The run will report it.
            if file in self._files and stamp == stamp_of(self._folder / file, self._prefix):
                self.kept.add(file)
                return True
        self._causes.add(2)
        return False

    def check(self, output: Path) -> None:
        """Raise if there were results and none holds, since that is most likely a mistake."""
        if self._causes and not self.kept:
            raise ArgumentError(
                f"cannot resume from the results for {output}: {_CAUSES[max(self._causes)]}. "
                f"Give the command that made them, or leave out --resume to start again"
            )
