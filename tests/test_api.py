"""The Python API, the hooks, the operators, the flags and the header's ABI are as api.txt says."""

import runpy
from pathlib import Path

SCRIPT = runpy.run_path(Path(__file__).parents[1] / "scripts/list_api.py")
PINNED, PRESENT = set(SCRIPT["LIST"].read_text().splitlines()), set(SCRIPT["api"]())


def test_nothing_has_gone_or_changed():
    """A line may only gain optional parameters. Anything else breaks somebody's program."""
    assert sorted(PINNED - PRESENT) == []


def test_each_addition_is_pinned():
    assert sorted(PRESENT - PINNED) == [], "if these are to stay for good, run scripts/list_api.py"
