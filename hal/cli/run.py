"""Evaluate an ONNX model on arrays, on an image, or on a folder of images."""

import argparse
from collections.abc import Sequence
from typing import Any

from hal.base import ArgumentError
from hal.cli.inputs import Inputs, model_of
from hal.cli.output import print_json, print_lines, print_table
from hal.cli.run_folder import run_folder
from hal.cli.summaries import Ranking, number_text, top_text
from hal.core import Layout
from hal.deploy.container import is_compiled
from hal.deploy.function import StoredModel
from hal.files.writing import check_destinations, write_arrays
from hal.function.function import Function
from hal.function.imported import Imported
from hal.graph import Interface
from hal.onnx.model import Model
from hal.plugin import selection
from hal.terminal.status import working


def execute(arguments: argparse.Namespace) -> bool:
    ranking = Ranking.of(arguments.top, arguments.labels)
    with working(f"Loading {arguments.model}"):
        model, function = _loaded(arguments)
        inputs = Inputs(arguments, model)
    if inputs.folders:
        if not isinstance(model, Model):
            raise ArgumentError("a folder of images needs the .onnx file, and not a compiled model")
        return run_folder(arguments, model, function, inputs, ranking)
    _run_once(arguments, function, inputs, ranking)
    return True


def _loaded(arguments: argparse.Namespace) -> tuple[Interface, Function]:
    if path := is_compiled(arguments.model):
        stored = StoredModel(path, arguments.device).at(arguments.precision, arguments.keep_float32)
        return stored.model, Function(stored, {})
    # A cluster's workers open the device, so this machine need not have it.
    device = selection.device(arguments.device if arguments.scheduler is None else "reference")
    return (model := model_of(arguments, device)), Function(Imported(model, device), {})


def _run_once(
    arguments: argparse.Namespace, function: Function, inputs: Inputs, ranking: Ranking
) -> None:
    if arguments.output and arguments.output.suffix.lower() != ".npz":
        raise ArgumentError(f"--output writes a .npz file, so it cannot be {arguments.output}")
    if arguments.batch_size is not None or arguments.scheduler is not None or arguments.resume:
        raise ArgumentError(
            "--batch-size, --scheduler and --resume need an --input that is a folder"
        )
    check_destinations([arguments.output], sources=[arguments.labels, *inputs.files])
    with working(f"Running {arguments.model}"):
        outputs = function.evaluate(inputs.arrays())
    ranking.check(Layout.dense(y.shape[1:], y.dtype) for y in outputs.values())
    if arguments.output:
        write_arrays(arguments.output, outputs)
    summaries = ranking.summaries(outputs, batched=True)
    if arguments.json:
        print_json(device=function.device.info.spec, outputs=summaries)
    elif ranking.is_asked_for or not arguments.output:
        _print_summaries(summaries, function.device.info.spec)


def _print_summaries(summaries: Sequence[dict[str, Any]], device: str) -> None:
    figures, rows = ["min", "mean", "max"], []
    for one in summaries:
        numbers = (number_text(one.get(key)) for key in figures)
        rows.append([one["name"], device, one["dtype"], str(one["shape"]), *numbers])
    print_table(["output", "device", "dtype", "shape", *figures], rows)
    for summary in summaries:
        for row, top in enumerate(summary.get("top", [])):
            print_lines(f"largest in {summary['name']}[{row}]: {top_text(top)}")
