"""The kernels that `hal tune` found quickest, and the file that keeps them."""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hal.base import ConfigError
from hal.core import Candidate, Device, Kernel, Problem, Tensor, dispatch
from hal.files.writing import make_folder, replacing
from hal.ops.convolution import Conv2d
from hal.plugin.config import tuning_file
from hal.tuned.winograd import may_transform

VERSION = 1
_FORMAT, _KEYS = "hal tuning", {"backend", "device", "operator", "options", "tensors", "kernel"}


class Winners:
    """One device's tuned choices of kernel, as the file had them when this was made."""

    def __init__(self, device: Device) -> None:
        own = (device.info.backend, device.info.name)
        self._entries = [x for x in _read(tuning_file()) if (x["backend"], x["device"]) == own]

    def build(self, problem: Problem[Any]) -> Kernel | None:
        """Comparing a symbolic extent makes a guard, so other sizes keep their usual kernels."""
        entries = [one for one in self._entries if one["operator"] == problem.operator.name]
        description = described(problem) if entries else {}
        for entry in entries:
            if _is_for(entry, description):
                named = [one for one in contenders(problem) if one.name == entry["kernel"]]
                return dispatch.build_preferring(problem, named)
        return None


def contenders(problem: Problem[Any]) -> Iterator[Candidate]:
    """All of the operator's candidates that may be chosen, each in all of its tile shapes."""
    for one in problem.device.candidates:
        if one.operator == problem.operator.name and _is_allowed(one, problem):
            yield one
            for label, build in one.tilings.items():
                yield dataclasses.replace(one, name=f"{one.name}/{label}", build=build)


def described(problem: Problem[Any]) -> dict[str, Any]:
    """What a kernel's speed mostly depends on, for JSON."""
    info, fields = problem.device.info, dataclasses.fields(problem.operator)
    options = {one.name: _plain(getattr(problem.operator, one.name)) for one in fields}
    return {
        "backend": info.backend,
        "device": info.name,
        "operator": problem.operator.name,
        "options": {name: value for name, value in options.items() if value is not None},
        "tensors": [_tensor(x) for x in (*problem.inputs, *problem.outputs)],
    }


def store(entries: list[dict[str, Any]], path: Path) -> None:
    """Write entries, each a `described` problem with its "kernel". The file's others are kept."""
    kept = [old for old in _read(path) if not any(_is_for(old, new) for new in entries)]
    lines = ",\n".join(map(json.dumps, [*kept, *entries]))
    make_folder(path.parent)
    with replacing(path) as partial:
        text = f'{{"format": "{_FORMAT}", "version": {VERSION}, "winners": [\n{lines}\n]}}\n'
        partial.write_text(text, "utf-8")


def _read(path: Path | None) -> list[dict[str, Any]]:
    if path is None or not os.path.isfile(path):  # noqa: PTH113  A home folder may be closed.
        return []
    try:
        stored = path.read_bytes()
        if not (text := stored.decode(json.detect_encoding(stored)).strip()):
            return []
        # Whoever deletes the last winner's line leaves the comma before it.
        content = json.loads(re.sub(r",(?=\s*]\s*}$)", "", text))
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"cannot read the tuning file {path}: {error}; mend or remove it, or set HAL_TUNING=0"
        ) from error
    match content:
        case {"format": "hal tuning", "version": int(version)} if version > VERSION:
            raise ConfigError(f"{path} has version {version}, but this hal reads {VERSION}")
        case {"format": "hal tuning", "winners": list(entries)} if all(map(_is_entry, entries)):
            return entries
    raise ConfigError(f"{path} is not a file of `hal tune`; remove it, or change HAL_TUNING")


def _is_entry(entry: object) -> bool:
    return isinstance(entry, dict) and entry.keys() >= _KEYS and isinstance(entry["options"], dict)


def _is_for(entry: Mapping[str, Any], problem: Mapping[str, Any]) -> bool:
    """An option that an operator has gained since does not count."""
    if not all(problem["options"].get(name) == one for name, one in entry["options"].items()):
        return False
    return all(entry[key] == problem[key] for key in ("backend", "device", "operator", "tensors"))


def _is_allowed(candidate: Candidate, problem: Problem[Any]) -> bool:
    """Speed must not decide whether designed filters keep their exact results."""
    if not candidate.error_reach or not isinstance(problem.operator, Conv2d):
        return True
    return not candidate.declines(problem) and may_transform(problem.inputs[1])


def _plain(option: object) -> Any:
    if isinstance(option, tuple):
        return list(map(_plain, option))
    return option if isinstance(option, int | str) else None


def _tensor(x: Tensor) -> list[Any]:
    """A tensor's dtype, shape and fastest axis."""
    fastest = next((axis for axis in x.layout.order[::-1] if x.shape[axis] > 1), None)
    return [x.dtype.name, list(x.shape), fastest]
