"""`hal run` on a folder of images."""

import argparse
from contextlib import closing

from hal.base import ArgumentError
from hal.batch.folder import FolderJob, Skipped, in_groups, run_here, run_on_cluster
from hal.batch.images import list_images
from hal.batch.resident import ResidentModel
from hal.batch.samples import choose_batch_size, sample_outputs
from hal.batch.stamps import Resumption, stamp_prefix
from hal.cli.inputs import Inputs
from hal.cli.output import print_json
from hal.cli.results import writing_results
from hal.cli.summaries import Ranking
from hal.function.function import Function
from hal.onnx.model import Model
from hal.terminal.status import tracked
from hal.terminal.text import say


def run_folder(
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
