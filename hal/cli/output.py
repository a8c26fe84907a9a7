"""Printing results. Any text may come from a model, so control characters are spelt out."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hal.base import CompileError, DeviceError
from hal.terminal.text import plain, quoted

JSON_VERSION = 1


def finite(number: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return float(number) if math.isfinite(number) else None


def say_error(error: Exception) -> None:
    """A compiler or a driver may say several lines. In any other error, a newline is a name's."""
    shown = quoted if isinstance(error, CompileError | DeviceError) else plain
    print(f"hal: {shown(str(error))}", file=sys.stderr)


def print_json(**fields: Any) -> None:
    """A dataclass becomes an object of the fields in its `repr`. NaN and infinity become null."""

    def members(value: Any) -> dict[str, Any]:
        return {one.name: getattr(value, one.name) for one in dataclasses.fields(value) if one.repr}

    lenient = json.dumps({"version": JSON_VERSION, **fields}, default=members)
    print(json.dumps(json.loads(lenient, parse_constant=lambda _: None), indent=2))


def print_lines(*lines: str) -> None:
    for line in lines:
        print(plain(line))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # A row stays one line for whatever reads it.
    console.print(table)
