"""A model that each process loads once, however many tasks and threads use it there."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hal.base import Lock, ModelError, Precision
from hal.function.function import Function
from hal.function.imported import Imported
from hal.onnx.digest import digest
from hal.onnx.importing import import_model
from hal.onnx.model import Model
from hal.plugin import selection
from hal.plugin.config import configured_device

_lock = Lock()


@dataclass(frozen=True)
class ResidentModel:
    """What travels with a task in place of a `Function`, whose weights would be sent each time."""

    path: Path
    fingerprint: Hashable
    """Tells a file that has been replaced, or another machine's of the same name, from this one."""
    device: str | None
    """None leaves the choice to the process."""
    precision: Precision
    keep_float32: tuple[str, ...]

    @classmethod
    def of(cls, path: Path, model: Model, device: str | None) -> Self:
        """The device that is configured here holds for other processes too."""
        if device is None and (choice := configured_device()):
            device = choice.spec
        # Not resolved: external weights lie beside a link to the model, not beside its target.
        return cls(
            path.absolute(), _fingerprint(model), device, model.precision, model.keep_float32
        )

    def function(self) -> Function:
        with _lock:
            if _loaded(self).closed:  # Only `hal.shutdown` closes one, and it closes them all.
                _loaded.cache_clear()
            return _loaded(self)


@functools.lru_cache(maxsize=8)  # A task that is using an evicted one keeps it alive.
def _loaded(wanted: ResidentModel) -> Function:
    device = selection.device(wanted.device)
    rules = device.registry.onnx_rules
    model = import_model(wanted.path, rules, wanted.precision, wanted.keep_float32)
    if _fingerprint(model) != wanted.fingerprint:
        raise ModelError(
            f"{wanted.path} is not the model that this work was planned with: "
            f"it has changed since, or the worker has another file at that path"
        )
    return Function(Imported(model, device), {})


def _fingerprint(model: Model) -> Hashable:
    return (digest(model), model.inputs, model.outputs, tuple(node.opset for node in model.nodes))
