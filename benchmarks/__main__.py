"""Time hal beside ONNX Runtime, OpenVINO and PyTorch. A ratio above 1 means that hal is faster."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table

import hal
from benchmarks import contests
from benchmarks.timing import Result, hold

SUITES = {"models": contests.models, "patches": contests.patches, "callers": contests.callers}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=SUITES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--folder", type=Path, default=Path("build/networks"), help="for exports")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    device = hal.device(arguments.device)
    suites: dict[str, list[Result]] = {
        name: [] for name in SUITES if arguments.only in (None, name)
    }
    with Console(stderr=True).status("Starting") as status:
        for name, results in suites.items():
            for contest in SUITES[name](device, arguments.folder):
                status.update(contest.work)
                results.append(hold(contest, arguments.rounds))
    if arguments.json:
        listed = [asdict(result) for results in suites.values() for result in results]
        print(json.dumps({"device": device.info.name, "results": listed}))
        return
    for results in suites.values():
        Console(width=120).print(_table(results, f"{device.info.spec}, {device.info.name}"))


def _table(results: list[Result], title: str) -> Table:
    names = list(dict.fromkeys(name for result in results for name in result.milliseconds))
    table = Table("work, ms", *names, "ratio to the best peer", "quartiles", title=title, box=None)
    for result in results:
        times = result.milliseconds
        table.add_row(
            result.work,
            *(f"{times[name]:.2f}" if name in times else "" for name in names),
            f"{result.ratio:.2f}x {result.best_peer}",
            "{:.2f} to {:.2f}".format(*result.quartiles),
        )
    return table


if __name__ == "__main__":
    main()
