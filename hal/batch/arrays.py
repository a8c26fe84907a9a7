"""A model mapped over Dask arrays."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hal.base import ArgumentError, Array, Precision, ShapeError, needing
from hal.batch.resident import ResidentModel
from hal.batch.samples import choose_batch_size, evaluate_batch, sample_outputs
from hal.core import DeviceInfo, Layout
from hal.onnx.importing import import_model
from hal.onnx.model import Model
from hal.plugin import selection

if TYPE_CHECKING:
    import dask.array


def map_model(
    model: str | os.PathLike[str],
    inputs: Mapping[str, Any],
    device: str | DeviceInfo | None = None,
    *,
    batch_size: int | None = None,
    precision: Precision = "float32",
) -> dict[str, dask.array.Array]:
    """The outputs of an ONNX file, as lazy Dask arrays with a row for each sample.

    The Dask arrays among `inputs` hold the samples along their first axis. Any other input goes
    with every batch as it is. Each process that computes a chunk opens `device`, a spec, and loads
    the file once, so it must see the file at the same path. `precision` is as for `hal.load`.
    """
    with needing("dask"):
        import dask.array as da
    device = device.spec if isinstance(device, DeviceInfo) else device
    if not isinstance(model, str | os.PathLike) or not isinstance(device, str | None):
        raise ArgumentError(
            "each worker loads the model and opens the device itself, so map_model takes a path, "
            'and a spec such as "cpu"'
        )
    planner = selection.device("reference")  # This process need not have the workers' device.
    imported = import_model(model, planner.registry.onnx_rules, precision)
    given = inputs.items() if isinstance(inputs, Mapping) else ()
    samples = {name: x for name, x in given if isinstance(x, da.Array)}
    _check_samples(samples, imported)
    size = choose_batch_size((one for one in imported.inputs if one.name in samples), batch_size)

    batch = {name: np.empty((size, *x.shape[1:]), x.dtype) for name, x in samples.items()}
    feeds = imported.checked_feeds({**inputs, **batch})
    others = {name: np.array(x) for name, x in feeds.items() if name not in samples}
    shapes = {name: x.shape[1:] for name, x in samples.items()}
    outputs = sample_outputs(imported, shapes, size, others)

    resident = ResidentModel.of(Path(model), imported, device)
    return _ChunkJob(resident, tuple(samples), size, others, outputs).over(*samples.values())


def _check_samples(samples: Mapping[str, dask.array.Array], model: Model) -> None:
    if not samples:
        names = [field.name for field in model.inputs]
        raise ArgumentError(f"map_model takes a dict with the inputs {names}, one a Dask array")
    for name, x in samples.items():
        if not x.ndim:
            raise ShapeError(f'input "{name}" has no axis for the samples; pass it as NumPy')
        if any(map(math.isnan, x.shape)):
            raise ShapeError(f'input "{name}" has unknown chunks; call its compute_chunk_sizes()')
    counts = {name: len(x) for name, x in samples.items()}
    if len(set(counts.values())) > 1:
        raise ShapeError(f"the inputs hold different numbers of samples: {counts}")


@dataclass(frozen=True)
class _ChunkJob:
    model: ResidentModel
    names: tuple[str, ...]
    batch_size: int
    others: Mapping[str, Array]
    outputs: Mapping[str, Layout]
    """The layout of each output for one sample."""

    def over(self, *arrays: dask.array.Array) -> dict[str, dask.array.Array]:
        """One task evaluates a chunk of rows, and each output takes its part of the result."""
        import dask.array as da

        rows, operands = arrays[0].chunks[0], list[Any]()
        for number, x in enumerate(arrays):
            axes = ("row", *(f"{number} {axis}" for axis in range(1, x.ndim)))
            operands += x.rechunk((rows, *x.shape[1:])), axes
        options = {"concatenate": True, "align_arrays": False, "meta": np.empty(0, object)}
        results = da.blockwise(self.evaluate, ["row"], *operands, **options)
        return {
            name: results.map_blocks(
                operator.itemgetter(name),
                new_axis=range(1, 1 + y.ndim),
                chunks=(rows, *y.shape),
                meta=np.empty((0, *y.shape), y.dtype),
            )
            for name, y in self.outputs.items()
        }

    def evaluate(self, *chunks: Array) -> dict[str, Array]:
        function, count = self.model.function(), len(chunks[0])
        results = {name: np.empty((count, *y.shape), y.dtype) for name, y in self.outputs.items()}
        for start in range(0, count, self.batch_size):
            rows = slice(start, start + self.batch_size)
            batch = {name: chunk[rows] for name, chunk in zip(self.names, chunks, strict=True)}
            for name, output in evaluate_batch(function, batch, self.others).items():
                if output.shape[1:] != self.outputs[name].shape:
                    raise ShapeError(
                        f'the shape of "{name}" follows from the samples\' values, '
                        f"so it cannot be a Dask array"
                    )
                results[name][rows] = output
        return results
