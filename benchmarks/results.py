"""What a benchmark is asked, and what it finds."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean

from hal.files.writing import replacing

OURS = "hal"
MEMORY = "memory"
"""The name of a limit: reading as many bytes as the work must."""
WIDE = ("arrays", "operators")
"""The suites with too many works to list. Only their worst gaps are shown."""


@dataclass(frozen=True)
class Setting:
    """What is fixed for the life of a process."""

    device: str
    threads: int
    avx2: bool
    folder: Path
    """Where the networks are kept."""
    works: Sequence[str] = ()
    """The networks, functions or operators that the suites are kept to, if any."""
    batch: int | None = None
    """In place of each suite's large batch."""
    fusing_peers: bool = False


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
    distances: dict[str, float] = field(default_factory=dict)
    """Of each other contestant's result from ours, relative to its largest value."""
    group: str = ""


@dataclass(frozen=True)
class Run:
    """The results under one setting, by suite."""

    device: str
    device_name: str
    threads: int
    avx2: bool
    limit_gflops: float
    suites: dict[str, list[Result]]
    failures: list[str] = field(default_factory=list)
    """For each work that has no result, why."""

    def groups(self, suite: str) -> dict[str, list[Result]]:
        """The results of each of a suite's groups, with the worst first."""
        groups: dict[str, list[Result]] = {}
        for one in self.suites[suite]:
            groups.setdefault(one.group, []).append(one)
        return {name: sorted(own, key=lambda x: x.ratio) for name, own in groups.items() if name}

    @property
    def label(self) -> str:
        threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
        return f"{self.device.removesuffix(':0')}, {threads}{', AVX2' * self.avx2}"


def mean_ratio(results: Sequence[Result]) -> float:
    return geometric_mean(one.ratio for one in results)


def write_runs(path: Path, runs: Sequence[Run]) -> None:
    """A process that is killed meanwhile leaves the file as it was."""
    with replacing(path) as partial:
        partial.write_text(json.dumps({"version": 1, "runs": list(map(asdict, runs))}))


def read_runs(path: Path) -> list[Run]:
    runs = [Run(**run) for run in json.loads(path.read_text())["runs"]]
    for run in runs:
        run.suites.update(
            {name: [Result(**one) for one in rows] for name, rows in run.suites.items()}
        )
    return runs
