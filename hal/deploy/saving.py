"""Compiling a model for some targets, and writing it to a .hal file."""

import functools
import itertools
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hal.base import Array, CompileError, DeviceError, HalError
from hal.base.parallel import in_parallel
from hal.core import Device, Program
from hal.core.target import Target
from hal.deploy.container import Writer
from hal.deploy.coverage import cover
from hal.deploy.executables import Encoding, name_of, text_of
from hal.deploy.extents import (
    Extents,
    labels_of,
    likely_caches,
    possible_state,
    spelt,
    with_extents,
)
from hal.deploy.values import Encoder
from hal.files.writing import replacing
from hal.graph import Field
from hal.onnx.model import Model
from hal.runtime.executable import Entry


def save(
    model: Model, given: Extents, device: Device, targets: Sequence[Target], path: Path
) -> None:
    """With no target, the file has source for `device`'s own compiler.

    Stored weights are constants. If some could be state, the model is also compiled to take those.
    """
    state = possible_state(model)
    whole, extents = with_extents(model, given, state)
    named = {extent for one in model.inputs for extent in labels_of(one)}
    plain = with_extents(model, {name: own for name, own in given.items() if name in named})
    caches = likely_caches(plain[0])
    with replacing(path) as partial, partial.open("wb") as file:
        writer, own = Writer(file), []
        aims: Sequence[Target | None] = targets
        for target in aims or [None]:
            part = _Part(writer, device, target)
            facts: dict[str, Any] = {"extents": {name: spelt(x) for name, x in extents.items()}}
            part.add(cover(*plain, device, target, caches))
            try:
                if state:
                    part.add(cover(whole, extents, device, target, caches))
            except (CompileError, DeviceError):
                raise
            except HalError as error:  # The weights may only look like state.
                facts["refusal of state"] = str(error)
            own.append({**part.finished(), **facts})
        value = Encoder(writer.add)

        def fields(some: Iterable[Field]) -> list[Any]:
            return [value((one.name, one.dtype, one.shape)) for one in some]

        def stored(weight: Any) -> list[Any]:
            return [value(np.ravel(weight)), weight.shape]

        interface = {
            "name": model.name,
            "inputs": fields(whole.inputs),
            "optional": fields(whole.overridable),
            "outputs": fields(whole.outputs),
            "weights": {x.name: stored(model.constants[x.name].value) for x in state},
            "caches": caches,
            "precision": model.precision,
            "metadata": model.metadata,
        }
        backend = device.info.backend.casefold()
        writer.finish(
            {"backend": backend, "model": interface, "targets": own, "calls": value.calls}
        )


def entries_from(first: Entry) -> list[Entry]:
    """All that a run may reach."""
    entries = [first]
    for entry in entries:
        following = dict.fromkeys(one.following for one in entry.executables)
        entries += [one for one in following if one and one not in entries]
    return entries


def compile_objects(target: Target, programs: Iterable[Program]) -> dict[str, bytes]:
    """By the name of the function that gives each one's entry point."""
    named = {name_of(one): one for one in programs}
    jobs = [functools.partial(target.compile, *text_of(x), name) for name, x in named.items()]
    return dict(zip(named, in_parallel(jobs, f"Compiling for {target.name}"), strict=True))


class _Part:
    """What a file holds for one target."""

    def __init__(self, writer: Writer, device: Device, target: Target | None) -> None:
        self._writer, self._device, self._target = writer, device, target
        self._encoding = Encoding(self._blob, as_source=target is None)
        self._blobs, self._listed, self._names = dict[int, None](), list[Any](), itertools.count(1)

    def add(self, first: Entry) -> None:
        """Its executables join those of the file's first entry, which is called 0."""
        for entry in (entries := entries_from(first)):
            entry.name = 0 if entry is first else next(self._names)
        self._listed += [self._encoding.add(x, one) for x in entries for one in x.executables]

    def finished(self) -> dict[str, Any]:
        target = self._target
        code = self._machine_code(target) if target else {"name": self._device.info.name}
        return {**code, "executables": self._listed, "blobs": list(self._blobs)}

    def _machine_code(self, target: Target) -> dict[str, Any]:
        objects = compile_objects(target, self._encoding.programs)
        with tempfile.TemporaryDirectory(prefix="hal-") as scratch:
            target.link(list(objects.values()), None, library := Path(scratch, "library"))
            return {
                "name": target.name,
                "system": target.system,
                "machine": target.machine,
                "library": self._blob(library.read_bytes()),
                "pool": self._blob(target.pool().read_bytes()),
            }

    def _blob(self, content: bytes | Array) -> int:
        self._blobs[number := self._writer.add(content)] = None
        return number
