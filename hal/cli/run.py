"""Evaluate an ONNX model on arrays, on an image, or on a folder of images."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from hal.base import ArgumentError
from hal.batch.folder import FolderJob, Skipped, in_groups, run_here, run_on_cluster
from hal.batch.images import list_images
from hal.batch.resident import ResidentModel
from hal.batch.samples import choose_batch_size, sample_outputs
from hal.batch.stamps import Resumption, stamp_prefix
from hal.cli.inputs import Inputs, model_of
from hal.cli.output import print_json, print_lines, print_table
from hal.cli.results import writing_results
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
from hal.terminal.status import tracked, working
from hal.terminal.text import say


def execute(arguments: argparse.Namespace) -> bool:
    ranking = Ranking.of(arguments.top, arguments.labels)
    with working(f"Loading {arguments.model}"):
        model, function = _loaded(arguments)
        inputs = Inputs(arguments, model)
    if inputs.folders:
        if not isinstance(model, Model):
            raise ArgumentError("a folder of images needs the .onnx file, and not a compiled model")
        return _run_folder(arguments, model, function, inputs, ranking)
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


def _run_folder(
    arguments: argparse.Namespace,
    model: Model,
    function: Function,
    inputs: Inputs,
    ranking: Ranking,
) -> bool:
    """Whether no image was skipped. With a scheduler, `function` is not used."""
    if arguments.resume and not arguments.output:
        raise ArgumentError("--resume needs the --output that holds the results so far")
    resident = ResidentModel.of(arguments.model, model, arguments.device)
    job = _job(inputs, arguments.batch_size, resident, ranking)
    model.checked_values(job.others)
    if shape := job.reader.shape:  # What can be found before any image is read.
        outputs = sample_outputs(model, {job.reader.field.name: shape}, job.batch_size, job.others)
        ranking.check(outputs.values())
    files, skipped = list_images(job.folder), []
    resumption = Resumption(job.stamp_prefix, job.folder, files) if arguments.resume else None
    sources = [arguments.labels, *inputs.files]
    with writing_results(
        arguments.output, files, ranking, resumption, as_json=arguments.json, sources=sources
    ) as write:
        kept = resumption.kept if resumption else set()
        if resumption:
            say(f"{len(kept)} of {len(files)} images have their results already")
        # Whole batches, as a run from the start has them, since a batch's size may change bits.
        batches = in_groups(files, job.batch_size)
        due = [file for batch in batches if not kept.issuperset(batch) for file in batch]
        if arguments.scheduler is None or not due:
            outcomes = run_here(job, due, function)
        else:
            outcomes = run_on_cluster(job, due, resident, arguments.scheduler)
        with closing(outcomes), closing(tracked(due, str, shown=True)) as awaited:
            for file, outcome in zip(awaited, outcomes, strict=True):
                if file in kept:
                    continue
                if isinstance(outcome, Skipped):
                    skipped.append(file)
                    say(outcome.cause)
                else:
                    ranking.check(outcome.outputs.values())
                    write(outcome)
    if arguments.json and arguments.output:
        print_json(pictures=len(files), skipped=skipped)
    if skipped:
        say(f"skipped {len(skipped)} of {len(files)} images")
    return not skipped


def _job(
    inputs: Inputs, batch_size: int | None, model: ResidentModel, ranking: Ranking
) -> FolderJob:
    source, *more = inputs.folders
    if more:
        raise ArgumentError(f"only one --input can be a folder, not also {more[0].path}")
    reader = inputs.reader(source)
    size = choose_batch_size([reader.field], batch_size)
    if reader.shape is None and batch_size not in (None, 1):
        raise ArgumentError("a batch needs images of one size; give --crop, or --resize WxH")
    others, options = inputs.arrays(), (model.precision, reader.field.name, reader.steps, ranking)
    prefix = stamp_prefix(model.fingerprint, (*options, *model.keep_float32), others)
    return FolderJob(source.path, reader, size if reader.shape else 1, others, prefix)
