"""Timing contestants in turns, after checking that they compute the same thing."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

OURS = "hal"
_TURN_SECONDS = 0.15
_PAUSE_SECONDS = 0.1  # Idle threads of one runtime spin for a while, and would slow the next.


@dataclass(frozen=True)
class Contest:
    work: str
    contestants: Mapping[str, Callable[[], Any]]
    """Each returns its result, complete. Ours is called `OURS`."""
    tolerance: float
    """Relative to the largest value."""


@dataclass(frozen=True)
class Result:
    work: str
    milliseconds: dict[str, float]
    best_peer: str
    ratio: float
    """The best peer's time over ours: the median of the rounds."""
    quartiles: tuple[float, float]
    """Of that ratio, over the rounds."""


def hold(contest: Contest, rounds: int) -> Result:
    _check_agreement(contest)
    times: dict[str, list[float]] = {name: [] for name in contest.contestants}
    for _ in range(rounds):
        for name, run in contest.contestants.items():
            times[name].append(_take_turn(run))
    medians = {name: statistics.median(turns) * 1e3 for name, turns in times.items()}
    best = min((name for name in medians if name != OURS), key=medians.__getitem__)
    low, ratio, high = np.percentile(np.divide(times[best], times[OURS]), [25, 50, 75]).tolist()
    return Result(contest.work, medians, best, ratio, (low, high))


def _check_agreement(contest: Contest) -> None:
    ours = np.asarray(contest.contestants[OURS]())
    for name, run in contest.contestants.items():
        result = run()
        theirs = np.asarray(result.cpu() if hasattr(result, "cpu") else result)
        distance = np.abs(ours - theirs).max() / np.abs(theirs).max()
        if not distance <= contest.tolerance:
            raise SystemExit(f"{contest.work}: {name} is {distance:.1e} away from {OURS}")


def _take_turn(run: Callable[[], Any]) -> float:
    """The median seconds of some calls, after one that warms the caches."""
    time.sleep(_PAUSE_SECONDS)
    run()
    seconds: list[float] = []
    while sum(seconds) < _TURN_SECONDS or len(seconds) < 3:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
