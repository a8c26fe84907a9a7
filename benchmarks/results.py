"""What a benchmark is asked, and what it finds."""

from dataclasses import dataclass
from pathlib import Path

OURS = "hal"


@dataclass(frozen=True)
class Setting:
    """What is fixed for the life of a process."""

    device: str
    threads: int
    avx2: bool
    folder: Path
    """Where the networks are kept."""


@dataclass(frozen=True)
class Result:
    work: str
    milliseconds: dict[str, float]
    best_peer: str
    ratio: float
    """The best peer's time over ours: the median of the rounds."""
    quartiles: tuple[float, float]
    """Of that ratio, over the rounds."""
    gflops: float | None
    """Ours, counting the plain algorithm's operations."""
    peak_bytes: dict[str, int]


@dataclass(frozen=True)
class Run:
    """The results under one setting, by suite."""

    device: str
    device_name: str
    threads: int
    avx2: bool
    limit_gflops: float
    suites: dict[str, list[Result]]
