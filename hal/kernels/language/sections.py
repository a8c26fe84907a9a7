"""A user's pieces of C, and the errors that show one of their lines."""

from typing import NamedTuple

from hal.base import ArgumentError, CompileError


class BodyError(CompileError, ArgumentError):
    """A portable kernel is refused, as it is on every device."""


class LineError(Exception):
    """What is wrong with the line that is being read."""


class Section(NamedTuple):
    kernel: str
    label: str
    text: str

    def error(self, line: int, reason: str) -> BodyError:
        lines = self.text.rstrip().split("\n")
        line = max(1, min(line, len(lines)))
        where = f"line {line} of the {self.label}"
        return BodyError(f"{self.kernel}, {where}: {reason}\n    {lines[line - 1].strip()}")
