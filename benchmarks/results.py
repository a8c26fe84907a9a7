"""What a benchmark is asked, and what it finds."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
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

    @property
    def label(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.device.removesuffix(':0')}, {threads}{', AVX2' * self.avx2}"


def write_runs(path: Path, runs: Sequence[Run]) -> None:
    path.write_text(json.dumps({"version": 1, "runs": list(map(asdict, runs))}))


def read_runs(path: Path) -> list[Run]:
    runs = [Run(**run) for run in json.loads(path.read_text())["runs"]]
    for run in runs:
        run.suites.update(
            {name: [Result(**one) for one in rows] for name, rows in run.suites.items()}
        )
    return runs
