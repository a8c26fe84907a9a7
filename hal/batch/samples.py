"""Evaluating any number of samples, which lie along the first axis, whatever a model's batch is."""

from collections.abc import Iterable, Mapping

import numpy as np

from hal.base import ArgumentError, Array, ShapeError
from hal.core import Layout, Shape
from hal.function.executor import Executor
from hal.function.function import Function
from hal.graph import Field
from hal.graph.interface import UndecidedError
from hal.onnx.model import Model
from hal.plugin import selection
from hal.symbolic.integers import as_integer

DEFAULT_BATCH_SIZE = 8


def fixed_batch(field: Field) -> int | None:
    return field.shape[0] if field.shape and isinstance(field.shape[0], int) else None


def choose_batch_size(fields: Iterable[Field], wanted: int | None) -> int:
    """The batch that one of these inputs fixes, or else the wanted one, or else the default."""
    size = DEFAULT_BATCH_SIZE if wanted is None else as_integer(wanted, "the batch size", minimum=1)
    for field in fields:
        if fixed := fixed_batch(field):
            if wanted not in (None, fixed):
                raise ArgumentError(
                    f'the input "{field.name}" has a fixed batch of {fixed}, '
                    f"so the batch size cannot be {wanted}"
                )
            return fixed
    return size


def sample_outputs(
    model: Model, samples: Mapping[str, Shape], batch_size: int, others: Mapping[str, Array]
) -> dict[str, Layout]:
    """Each output of one sample, from shapes alone if it can be. `others` are not batched."""
    reference, layouts = selection.device("reference"), {}
    executor = Executor(model, reference)
    dtypes = {name: model.feedable[name].dtype for name in samples}
    # With two sizes, an axis that merely has the batch's extent is not taken for the batch.
    is_dynamic = batch_size > 1 and not _fixed_for(model.inputs, samples)
    for count in [batch_size, batch_size + 1] if is_dynamic else [batch_size]:
        blank = {name: np.zeros((count, *shape), dtypes[name]) for name, shape in samples.items()}
        feeds = model.checked_feeds({**others, **blank})
        try:
            results = executor.results(feeds)
        except UndecidedError:
            with executor.evaluation(feeds) as plan:
                results = {name: y.layout for name, y in plan.outputs.items()}
        for name, y in results.items():
            layouts[name] = Layout.dense(_per_sample(name, y.shape, count), y.dtype)
    return layouts


def evaluate_batch(
    function: Function, samples: Mapping[str, Array], others: Mapping[str, Array]
) -> dict[str, Array]:
    """The outputs, with a row for each sample. Too few for a fixed batch are padded with zeros."""
    (count,) = {len(rows) for rows in samples.values()}
    size = _fixed_for(function.inputs, samples) or count
    feeds = {name: _padded(rows, size) for name, rows in samples.items()}
    return {
        name: output.reshape(size, *_per_sample(name, output.shape, size))[:count]
        for name, output in function.evaluate({**others, **feeds}).items()
    }


def _fixed_for(fields: Iterable[Field], names: Iterable[str]) -> int | None:
    batches = (fixed_batch(field) for field in fields if field.name in names)
    return next(filter(None, batches), None)


def _padded(rows: Array, size: int) -> Array:
    zeros = np.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)
    return np.concatenate([rows, zeros]) if len(zeros) else rows


def _per_sample(name: str, shape: Shape, count: int) -> Shape:
    if shape[:1] == (count,):
        return shape[1:]
    if count == 1:  # The output has no batch axis, but all of it is the one sample's.
        return shape
    raise ShapeError(
        f'the output "{name}" has shape {shape} for a batch of {count}, so it cannot be divided '
        f"among the samples; such a model needs a batch size of 1"
    )
