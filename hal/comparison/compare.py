"""Finding the node at which devices part ways."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hal.base import ArgumentError, Array, as_dtype
from hal.comparison import report
from hal.comparison.baseline import Baseline
from hal.comparison.measurement import Measurement, distance
from hal.comparison.reproducer import write_reproducer
from hal.comparison.runner import Runner
from hal.core import Device
from hal.function.random_inputs import completed
from hal.loading import local_path
from hal.onnx.file import ModelSource
from hal.onnx.importing import import_model
from hal.onnx.model import Model
from hal.plugin import selection
from hal.symbolic.integers import as_integer

_MAPS_SHOWN = 6


class Comparison:
    """What `compare` found, which is true if that is no fault, so that it can be asserted."""

    def __init__(
        self,
        model: Model,
        devices: Sequence[Device],
        inputs: Mapping[str, Any] | None,
        against: str | os.PathLike[str] | None,
        seed: int,
        progress: bool,
    ) -> None:
        if against is not None and inputs is not None:
            raise ArgumentError("a recording brings its own inputs, so none may be given with it")
        recorded = None if against is None else Baseline.read(Path(against), model)
        feeds = feeds_for(model, recorded.inputs if recorded else inputs, seed)
        runners = [Runner(model, feeds, device, progress=progress) for device in devices]
        self._model, self._baseline = model, (baseline := recorded or runners[0].record())
        others = [runner for runner in runners if runner.info.spec != baseline.device]
        self.baseline = baseline.device
        self.devices = {self.baseline: baseline.device_name} | {
            runner.info.spec: runner.info.name for runner in others
        }
        """The hardware's name for each spec, the baseline first."""
        nodes = [one for runner in others for one in runner.measure_nodes(baseline)]
        plans = [one for runner in runners for one in runner.measure_plans()]
        self._layers = runners[0].layers
        in_order = sorted(plans, key=lambda one: bool(one.rewrites))
        self.measurements: tuple[Measurement, ...] = (*nodes, *in_order)
        self.faults = _causes(self.measurements)
        """The faults in the model's order, less fused steps with a node that is faulty alone."""
        self.distances = {
            runner.info.spec: {
                name: distance(y, baseline.outputs[name]) for name, y in runner.outputs.items()
            }
            for runner in others
        }
        """How far each device's outputs are from the baseline's. The verdict ignores this."""

    @property
    def passed(self) -> bool:
        return not self.faults

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the baseline as a recording, for `compare(against=path)`."""
        self._baseline.write(Path(path), self._model)

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write an HTML page that needs no other file."""
        worst = sorted(self.measurements, key=lambda one: -one.excess)[:1]
        report.render(
            Path(path),
            "report.html",
            model=self._model.name,
            devices=self.devices,
            series=report.by_series(self.measurements),
            faults=self.faults,
            mapped=self.faults[:_MAPS_SHOWN] or worst,
            distances=self.distances,
        )

    def write_reproducer(
        self, folder: str | os.PathLike[str], measurement: Measurement | None = None
    ) -> None:
        """Write a measurement's nodes, by default the first fault's: model.onnx and inputs.npz."""
        measurement = measurement or next(iter(self.faults), None)
        if measurement is None or not measurement.nodes:
            raise ArgumentError("there is no faulty node to reproduce")
        tensors = {**self._baseline.inputs, **self._baseline.results}
        write_reproducer(Path(folder), self._layers, measurement.node_numbers, tensors)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        totals = f"{len(self.faults)} faults in {len(self.measurements)} measurements"
        return "\n".join([*map(str, self.faults), totals])


def compare(
    model: ModelSource,
    devices: selection.DeviceSpec | Sequence[selection.DeviceSpec],
    inputs: Mapping[str, Any] | None = None,
    *,
    against: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Comparison:
    """Compare a model's nodes on devices with those on the first, and check each one's fused plan.

    Without `inputs`, they are random. `against` is a recording, which takes the first device's
    place as the baseline and brings its own inputs. With one device and no recording, only its plan
    is checked.
    """
    if not (opened := selection.several(devices)):
        raise ArgumentError("compare needs a device")
    if isinstance(devices, list | tuple) and len(devices) > len(opened) == 1:
        raise ArgumentError(f"each of these devices is {opened[0].info.spec}; name two that differ")
    source = local_path(model) if isinstance(model, str) else model
    imported = import_model(source, opened[0].registry.onnx_rules)
    return Comparison(imported, opened, inputs, against, seed, progress)


def feeds_for(model: Model, inputs: Mapping[str, Any] | None, seed: int) -> dict[str, Array]:
    """Copies of the inputs, or else random ones."""
    if inputs is None:
        inputs = completed(model, {}, as_integer(seed, "seed", minimum=0))
    feeds = model.checked_feeds(inputs)
    return {name: np.array(feed, as_dtype(feed.dtype)) for name, feed in feeds.items()}


def _causes(measurements: Sequence[Measurement]) -> tuple[Measurement, ...]:
    faults = [one for one in measurements if one.is_fault]
    blamed = {(one.suspect, *one.node_numbers) for one in faults if not one.is_fused}
    causes = [
        one
        for one in faults
        if not one.is_fused
        or one.rewrites
        or blamed.isdisjoint((one.device, k) for k in one.node_numbers)
    ]
    return tuple(sorted(causes, key=lambda one: min(one.node_numbers, default=np.inf)))
