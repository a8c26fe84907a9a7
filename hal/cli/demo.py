"""Run a small network on every device present, and compare each with the reference."""

import argparse
import statistics
import time
from dataclasses import dataclass

import numpy as np

from hal.base import Array, DeviceError, ErrorBoundary, HalError
from hal.cli.demo_network import INPUT_SHAPE, build_network
from hal.cli.output import finite, print_json, print_table, say_error
from hal.core import DeviceInfo
from hal.loading import load
from hal.plugin.selection import machine
from hal.terminal.status import working

_TOLERANCE = 1e-4  # Of the largest score.
_TIMING_SECONDS = 0.25


@dataclass(frozen=True)
class _Outcome:
    device: str
    name: str
    milliseconds: float | None = None
    distance: float | None = None
    """The largest difference from the reference, over its largest value."""
    failure: str | None = None


def execute(arguments: argparse.Namespace) -> bool:
    here, image = machine(), np.random.default_rng(1).normal(size=INPUT_SHAPE).astype(np.float32)
    reference = here.find("reference")
    chosen = [here.find(arguments.device)] if arguments.device else here.devices()
    others = [info for info in chosen if info != reference]
    if not others and not arguments.device:
        causes = "; ".join(f"{name} is absent: {cause}" for name, cause in here.absent.items())
        raise DeviceError(f"there is no device but the reference. {causes}")

    truth, milliseconds = _run(reference, image)
    outcomes = [_Outcome(reference.spec, reference.name, milliseconds, 0.0)]
    outcomes += [_compare(info, image, truth) for info in others]
    if arguments.json:
        print_json(tolerance=_TOLERANCE, devices=outcomes)
    else:
        rows = (_row(outcome, milliseconds) for outcome in outcomes)
        print_table(["device", "name", "time", "speed", "distance", "verdict"], rows)
    failed = [outcome for outcome in outcomes if outcome.failure]
    for outcome in failed:
        say_error(DeviceError(f"{outcome.device}: {outcome.failure}"))
    return not failed


def _run(info: DeviceInfo, image: Array) -> tuple[Array, float]:
    """The scores, and the median milliseconds of an evaluation."""
    with working(f"Compiling for {info.spec}"):
        function = load(build_network(), info)
        (scores,) = function.evaluate({"image": image}).values()
    seconds: list[float] = []
    while sum(seconds) < _TIMING_SECONDS:
        start = time.perf_counter()
        function.evaluate({"image": image})
        seconds.append(time.perf_counter() - start)
    return scores, statistics.median(seconds) * 1e3


def _compare(info: DeviceInfo, image: Array, truth: Array) -> _Outcome:
    try:
        with ErrorBoundary(info.spec):
            scores, milliseconds = _run(info, image)
    except HalError as error:
        return _Outcome(info.spec, info.name, failure=str(error))
    distance = float(np.abs(scores - truth).max() / np.abs(truth).max())
    failure = None if distance <= _TOLERANCE else f"its distance is not within {_TOLERANCE}"
    return _Outcome(info.spec, info.name, milliseconds, finite(distance), failure)


def _row(outcome: _Outcome, reference_milliseconds: float) -> list[str]:
    taken, distance = outcome.milliseconds, outcome.distance
    times = [f"{taken:.2f} ms", f"{reference_milliseconds / taken:.1f}x"] if taken else ["-", "-"]
    apart = "-" if distance is None else f"{distance:.1e}"
    return [outcome.device, outcome.name, *times, apart, "FAILS" if outcome.failure else "agrees"]
