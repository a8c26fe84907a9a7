"""Results on the terminal and in a file."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

from benchmarks.results import WIDE, Result, Run, mean_ratio, write_runs

_WORST_SHOWN = 15


def save(path: Path | None, earlier: Sequence[Run], run: Run) -> None:
    if path:
        write_runs(path, [*earlier, run])


def print_row(result: Result, run: Run) -> None:
    cells = _cells(result, run.limit_gflops)
    cells |= {f"distance from {name}": f"{far:.1e}" for name, far in result.distances.items()}
    print(f"{run.label}: {result.work}", *map(": ".join, cells.items()), sep=" | ", flush=True)


def print_tables(run: Run) -> None:
    console = Console(width=170)
    console.print(
        f"\n{run.label}: {run.device_name}. Multiply-adds reach {run.limit_gflops:.0f} GFLOP/s.",
        highlight=False,
    )
    for suite, results in run.suites.items():
        if results and suite not in WIDE:
            console.print(_table(suite, results, run.limit_gflops))
        for group, own in run.groups(suite).items():
            if suite in WIDE:
                console.print(_table(f"{suite}, {group}", own[:_WORST_SHOWN], run.limit_gflops))
            print(
                f"{suite}, {group}: the geometric mean of {len(own)} is {mean_ratio(own):.2f}x; "
                f"the worst is {own[0].work}, {own[0].ratio:.2f}x"
            )
    for failure in run.failures:
        print(failure)


def _table(suite: str, results: list[Result], limit: float) -> Table:
    rows = [_cells(result, limit) for result in results]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table = Table(f"\n{suite}", *(f"\n{column}" for column in columns), box=None)
    for result, row in zip(results, rows, strict=True):
        table.add_row(result.work, *(row.get(column, "") for column in columns))
    return table


def _cells(result: Result, limit: float) -> dict[str, str]:
    cells = {
        f"{name}, ms": f"{time:.{2 + (time < 1)}f}" for name, time in result.milliseconds.items()
    }
    cells["ratio to the best"] = f"{result.ratio:.2f}x {result.best_peer}"
    cells["quartiles"] = "{:.2f} to {:.2f}".format(*result.quartiles)
    if result.gflops:
        cells["GFLOP/s"] = f"{result.gflops:.0f}, {result.gflops / limit:.0%} of the limit"
    return cells | {f"{name}, MiB": f"{peak >> 20}" for name, peak in result.peak_bytes.items()}
