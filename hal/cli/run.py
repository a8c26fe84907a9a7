"""Evaluate an ONNX model on arrays from files."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hal.cli.inputs import add_model_arguments, read_inputs
from hal.cli.output import finite, plain, print_json, print_table, working
from hal.core.dtypes import Array
from hal.core.errors import ArgumentError
from hal.core.files import check_destinations, write_arrays
from hal.function.function import load

_TOP = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="write a .npz file keyed by output name"
    )
    parser.add_argument("--device", help="such as cpu or reference; see `hal devices`")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.output and arguments.output.suffix.lower() != ".npz":
        raise ArgumentError(f"--output writes a .npz file, so it cannot be {arguments.output}")
    check_destinations([arguments.output], sources=[arguments.model, *arguments.input])
    with working(f"Running {arguments.model}"):
        function = load(arguments.model, arguments.device)
        outputs = function.evaluate(read_inputs(arguments.input, function.inputs))
    if arguments.output:
        write_arrays(arguments.output, outputs)

    summaries = [_summarise(name, array) for name, array in outputs.items()]
    if arguments.json:
        print_json(device=function.device.info.spec, outputs=summaries)
    elif not arguments.output:
        _print_summaries(summaries, function.device.info.spec)
    return 0


def _summarise(name: str, array: Array) -> dict[str, Any]:
    summary: dict[str, Any] = {"name": name, "dtype": str(array.dtype), "shape": array.shape}
    if array.size:
        with np.errstate(all="ignore"):
            figures = {"min": array.min(), "mean": array.mean(dtype=float), "max": array.max()}
        summary |= {key: finite(figure) for key, figure in figures.items()}
    if array.ndim == 2 and array.dtype.kind == "f":  # Taken for a score of each class.
        summary["top"] = [
            [
                {"index": int(index), "value": finite(scores[index])}
                for index in np.argsort(-scores, kind="stable")[:_TOP]
            ]
            for scores in array
        ]
    return summary


def _print_summaries(summaries: Sequence[dict[str, Any]], device: str) -> None:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.4g}"

    print_table(
        ["output", "device", "dtype", "shape", "min", "mean", "max"],
        (
            [one["name"], device, one["dtype"], str(one["shape"])]
            + [number(one.get(key)) for key in ("min", "mean", "max")]
            for one in summaries
        ),
    )
    for summary in summaries:
        for row, top in enumerate(summary.get("top", [])):
            listed = ", ".join(f"{one['index']} ({number(one['value'])})" for one in top)
            print(plain(f"largest in {summary['name']}[{row}]: {listed}"))
