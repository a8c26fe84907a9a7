"""Every tensor of one device's run, which others are compared with, and its file format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from hal.base import Array, FileError, as_native
from hal.comparison.layers import Method
from hal.files.reading import read_arrays
from hal.files.writing import write_arrays
from hal.onnx.digest import digest
from hal.onnx.model import Model

RECORDED = "recorded "
"""What precedes the spec of a device that is known from a file."""

_FORMAT, _VERSION = "hal recording", 1
_GROUPS = ("inputs", "results", "outputs")


@dataclass(frozen=True, kw_only=True)
class Baseline:
    device: str
    device_name: str
    inputs: Mapping[str, Array]
    results: Mapping[str, Array]
    """Each node's outputs, by the model's names."""
    outputs: Mapping[str, Array]
    """The outputs of the fused plan."""
    methods: Mapping[int, Method]
    """How each node was computed, by its number."""

    def write(self, path: Path, model: Model) -> None:
        manifest = {
            "format": _FORMAT,
            "version": _VERSION,
            "model": digest(model),
            "device": self.device.removeprefix(RECORDED),
            "device_name": self.device_name,
            "methods": {number: asdict(method) for number, method in self.methods.items()},
        }
        # A model's names are not safe in an archive, so the manifest maps them to numbered members.
        members: dict[str, Array] = {}
        for group in _GROUPS:
            arrays = getattr(self, group)
            manifest[group] = keys = {name: f"{group[:-1]}_{k}" for k, name in enumerate(arrays)}
            members |= zip(keys.values(), arrays.values(), strict=True)
        text = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        write_arrays(path, {"manifest": text, **members})

    @classmethod
    def read(cls, path: Path, model: Model) -> Self:
        members = read_arrays(path)
        other_file = FileError(f"{path} is not a recording; make one with `hal compare --save`")
        if not isinstance(members, dict) or "manifest" not in members:
            raise other_file
        try:
            manifest = json.loads(members["manifest"].tobytes())
            if manifest["format"] != _FORMAT:
                raise other_file
            if (version := manifest["version"]) != _VERSION:
                raise FileError(
                    f"{path} has version {version}, and this hal reads {_VERSION}; upgrade it"
                )
            if manifest["model"] != digest(model):
                raise FileError(
                    f"{path} was recorded with another model: its nodes or weights differ"
                )
            return cls(
                device=RECORDED + manifest["device"],
                device_name=str(manifest["device_name"]),
                methods={int(number): _method(one) for number, one in manifest["methods"].items()},
                **{
                    group: {name: as_native(members[key]) for name, key in manifest[group].items()}
                    for group in _GROUPS
                },
            )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FileError(f"the recording {path} is damaged: {error!r}") from error


def _method(entry: Mapping[str, Any]) -> Method:
    reach = int(entry.get("error_reach", 0))
    return Method(str(entry["kernel"]), float(entry["error_factor"]), reach)
