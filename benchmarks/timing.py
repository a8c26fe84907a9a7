"""Timing contestants in turns, after checking that they compute the same thing."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import hal
from benchmarks.results import OURS, Result


class Pace(NamedTuple):
    turn: float
    """The least seconds of calls in a turn."""
    pause: float
    """Idle threads of one runtime spin for a while, and would slow the next."""


USUAL = Pace(0.15, 0.1)
BRISK = Pace(0.02, 0.04)
"""For a suite of hundreds of works."""
UNTHREADED = Pace(0.005, 0)
"""For work so small that no runtime shares it among threads."""


@dataclass(frozen=True)
class Contest:
    work: str
    contestants: Mapping[str, Callable[[], Any]]
    """Each returns its result, complete. Ours is called `OURS`."""
    tolerance: float
    """Relative to the largest value."""
    operations: int | None = None
    """The multiplications and additions of the plain algorithm."""
    guests: tuple[str, ...] = ()
    """Contestants that are timed, but left out of the ratio."""
    limits: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    """Other work, which no contestant could beat. It is timed as a guest is."""
    peak_bytes: dict[str, int] = field(default_factory=dict)
    """Filled by contestants that are processes of their own."""
    is_prepared: bool = False
    """Whether each contestant, untimed, gives a function that may be called only once.

    That returns a list of results.
    """
    pace: Pace = USUAL
    group: str = ""
    """Works of one group have one geometric mean."""


def hold(contest: Contest, rounds: int) -> Result:
    distances = _check_agreement(contest)
    timed = {**contest.contestants, **contest.limits}
    times: dict[str, list[float]] = {name: [] for name in timed}
    for _ in range(rounds):
        for name, run in timed.items():
            turn = _only_turn(run()) if contest.is_prepared else take_turn(run, contest.pace)
            times[name].append(turn)
    medians = {name: statistics.median(turns) for name, turns in times.items()}
    best = min(contest.contestants.keys() - {OURS, *contest.guests}, key=medians.__getitem__)
    low, ratio, high = np.percentile(np.divide(times[best], times[OURS]), [25, 50, 75]).tolist()
    return Result(
        work=contest.work,
        milliseconds={name: seconds * 1e3 for name, seconds in medians.items()},
        best_peer=best,
        ratio=ratio,
        quartiles=(low, high),
        gflops=contest.operations / medians[OURS] / 1e9 if contest.operations else None,
        peak_bytes=dict(contest.peak_bytes),
        distances=distances,
        group=contest.group,
    )


def _check_agreement(contest: Contest) -> dict[str, float]:
    """How far each other contestant is from ours. One that is too far raises."""

    def result_of(run: Callable[[], Any]) -> np.ndarray:
        result = np.concatenate(run()(), axis=None) if contest.is_prepared else run()
        return np.asarray(result.cpu() if hasattr(result, "cpu") else result)

    ours, distances = result_of(contest.contestants[OURS]).astype(float), {}
    for name in [one for one in contest.contestants if one != OURS]:
        theirs = result_of(contest.contestants[name]).astype(float)
        distances[name] = float(np.abs(ours - theirs).max() / (np.abs(theirs).max() or 1))
    if far := [name for name, distance in distances.items() if not distance <= contest.tolerance]:
        each = ", ".join(f"{name} by {distances[name]:.1e}" for name in far)
        raise ArithmeticError(f"{OURS} differs from {each}, and {contest.tolerance:g} is allowed")
    return distances


def timeable(spec: str) -> hal.Device:
    """Open a device, unless its times would mislead."""
    device = hal.device(spec)
    if getattr(device, "is_simulated", False):
        raise SystemExit(f"{device.info.name} is not timed: its speed says nothing of a card's")
    return device


def take_turn(run: Callable[[], Any], pace: Pace = USUAL) -> float:
    """The median seconds of some calls. The first warms the caches, and counts only if long."""
    time.sleep(pace.pause)
    if (first := _seconds(run)) > USUAL.turn:
        return first
    seconds: list[float] = []
    end = time.perf_counter() + pace.turn
    while time.perf_counter() < end or len(seconds) < 3:
        seconds.append(_seconds(run))
    return statistics.median(seconds)


def _only_turn(run: Callable[[], Any]) -> float:
    time.sleep(USUAL.pause)
    return _seconds(run)


def _seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
