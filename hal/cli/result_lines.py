"""A JSON Lines file of results, which grows under another name and can be resumed."""

import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hal.base import ArgumentError
from hal.batch.stamps import Resumption
from hal.files.reading import reading
from hal.files.writing import inherit, open_stream, replaceable, replacing, with_ending, writing
from hal.terminal.status import working
from hal.terminal.text import say


@contextmanager
def writing_lines(
    path: Path, files: Sequence[str], resumption: Resumption | None
) -> Iterator[Callable[[str, bytes], None]]:
    """A function that writes an image's line at once. With no line, nothing is touched."""
    with writing(path), ExitStack() as stack:
        if target := replaceable(path):
            lines = _Lines(target, stack)
            if resumption:
                with working(f"Checking the results for {path}"):
                    lines.resume(resumption)
                resumption.check(path)
            try:
                yield lines.write
                lines.finish(files)
            except BaseException:
                if lines.partials:
                    say(
                        f"{target} was not written; the results so far are in "
                        f"{lines.partials[0].name}, and --resume goes on from them"
                    )
                raise
        elif resumption:
            raise ArgumentError(f"--resume cannot read {path} back, since it is a stream")
        else:
            stream = functools.cache(lambda: stack.enter_context(open_stream(path)))
            yield lambda _, line: _write_now(stream(), line)


class _Lines:
    """Lines are only ever appended, so no result is lost however often a run is cut short."""

    def __init__(self, target: Path, stack: ExitStack) -> None:
        self._target, self._stack = target, stack
        self._places: dict[str, tuple[BinaryIO, int]] = {}
        self._is_resumed = False
        self.partials: list[BinaryIO] = []
        """The partial files of this run and of those that it resumes. The first one grows."""

    def resume(self, resumption: Resumption) -> None:
        if self._target.exists():
            with reading(self._target):
                self._keep_from(self._stack.enter_context(self._target.open("rb")), resumption)
        for path in self._earlier_partials():
            with writing(path), ExitStack() as opened:
                partial = locked(opened.enter_context(path.open("r+b")))
                has_kept, end = self._keep_from(partial, resumption)
                if has_kept or not end:  # Any other holds another run's results.
                    partial.truncate(partial.seek(end))
                    self.partials.append(partial)
                    self._stack.push(opened.pop_all())
        self._is_resumed = bool(self._places or self.partials)

    def write(self, file: str, line: bytes) -> None:
        if not self.partials:
            self._begin_partial()
        partial = self.partials[0]
        self._places[file] = (partial, partial.tell())
        _write_now(partial, line)

    def finish(self, files: Sequence[str]) -> None:
        if self._places and self._is_resumed:
            with replacing(self._target) as path, path.open("wb") as whole:
                for source, offset in filter(None, map(self._places.get, files)):
                    source.seek(offset)
                    whole.write(source.readline())
                self._stack.close()  # Windows neither replaces nor removes an open file.
            while self.partials:
                Path(self.partials.pop().name).unlink(missing_ok=True)
        elif self._places:
            self.partials[0].close()
            Path(self.partials[0].name).replace(self._target)

    def _keep_from(self, source: BinaryIO, resumption: Resumption) -> tuple[bool, int]:
        """Whether any line still holds, and where the last whole one ends."""
        has_kept, end = False, 0
        for line in source:
            if line.endswith(b"\n"):
                file, stamp = _file_and_stamp(line)
                if resumption.keeps(file, stamp):
                    has_kept, self._places[file] = True, (source, end)
                end += len(line)
        return has_kept, end

    def _begin_partial(self) -> None:
        for number in itertools.count(1):  # One that exists holds another run's results.
            with suppress(FileExistsError):
                partial = self._stack.enter_context(self._partial(number).open("xb+"))
                break
        self.partials.append(locked(partial))
        inherit(Path(partial.name), self._target)

    def _partial(self, number: int) -> Path:
        return with_ending(self._target, ".partial" if number == 1 else f".{number}.partial")

    def _earlier_partials(self) -> Iterator[Path]:
        found = (re.search(r"\.(\d+)\.partial$", one.name) for one in self._target.parent.iterdir())
        numbers = {1, *(int(match[1]) for match in found if match)}
        return filter(os.path.isfile, map(self._partial, sorted(numbers)))


def locked(file: BinaryIO) -> BinaryIO:
    """The file, which no other run can lock until it is closed."""
    import filelock  # Slow to import, and only a .jsonl file needs it.

    with suppress(OSError):  # Some network file systems have no locks.
        if not filelock.lock_descriptor(file.fileno(), blocking=False):
            raise ArgumentError(f"another run is still writing {file.name}")
    return file


def _file_and_stamp(line: bytes) -> tuple[str, str]:
    with suppress(ValueError):
        match json.loads(line):
            case {"file": str(file), "stamp": str(stamp)}:
                return file, stamp
    return "", ""


def _write_now(file: BinaryIO, line: bytes) -> None:
    file.write(line)
    file.flush()
