"""Rewrite the table and the chart of docs/performance.md from the benchmark's JSON files."""

import argparse
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import MEMORY, OURS, WIDE, Result, Run, mean_ratio, read_runs

_PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
_TABLE = re.compile(r"^\| Work \|.*\n(\|.*\n)*", re.MULTILINE)
_FAR_FROM_MEMORY = 0.25  # Below this share of its limit, multiply-adds set the pace.


def table(runs: Sequence[Run]) -> str:
    """A column for each run, and a row for each work that any of them has."""
    columns = [{(suite, work): cell for suite, work, cell in _cells(run)} for run in runs]
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = [["Work", *(run.label for run in runs)], ["---"] * (len(runs) + 1)]
    rows += [[key[1], *(column.get(key, "") for column in columns)] for key in keys]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _cells(run: Run) -> Iterator[tuple[str, str, str]]:
    """Each cell with its suite and its work. Two suites may have works of one name."""
    yield "", "Limit of multiply-adds", f"{run.limit_gflops:.0f} GFLOP/s"
    for suite, results in run.suites.items():
        yield suite, f"**{suite.capitalize().replace('_', '.')}**", ""
        for group, own in run.groups(suite).items():
            worst = f"; worst: {own[0].work}, {own[0].ratio:.2f}x" * (suite in WIDE)
            yield suite, f"Geometric mean, {group}", f"**{mean_ratio(own):.2f}x**{worst}"
        if suite not in WIDE:
            yield from ((suite, result.work, _cell(result, suite)) for result in results)


def _cell(result: Result, suite: str) -> str:
    time = result.milliseconds[OURS]
    cell = f"**{result.ratio:.2f}x**, {time:.{(time < 10) + (time < 100)}f} ms"
    if (share := result.milliseconds.get(MEMORY, 0) / time) > _FAR_FROM_MEMORY:
        cell += f"; {share:.0%} of memory's limit"
    elif result.gflops and suite == "decoders":
        cell += f"; {result.gflops:.0f} GFLOP/s"
    if peaks := result.peak_bytes:
        cell += f"; {peaks[OURS] >> 20} MiB against {peaks[result.best_peer] >> 20}"
    return cell


def _single(run: Run) -> list[Result]:
    return [one for one in run.suites.get("models", ()) if ", batch 1," in f"{one.work},"]


def chart(runs: Sequence[Run]) -> Figure:
    """The ratios of whole models at batch 1, with their quartiles."""
    works = list(dict.fromkeys(one.work for run in runs for one in _single(run)))
    figure = Figure(figsize=(8, 8), layout="constrained")
    axes, thickness = figure.subplots(), 0.8 / len(runs)
    for number, run in enumerate(runs):
        if results := _single(run):
            places = [works.index(one.work) - 0.4 + (number + 0.5) * thickness for one in results]
            ratios = np.array([one.ratio for one in results])
            spread = np.abs(np.transpose([one.quartiles for one in results]) - ratios)
            axes.barh(places, ratios, thickness, xerr=spread, label=run.label, ecolor="0.3")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(works)), works)
    axes.invert_yaxis()
    axes.set_xlabel("The best peer's time over ours")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.page", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    runs = [run for path in parser.parse_args().files for run in read_runs(path)]
    _PAGE.write_text(_TABLE.sub(table(runs), _PAGE.read_text(), count=1))
    # Text stays text, and the same results give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        chart(runs).savefig(_PAGE.with_suffix(".svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
