"""Compiling a model for some targets, and writing it to a .hal file."""

import functools
import hashlib
import json
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hal.compiled import executables
from hal.compiled.container import Writer
from hal.compiled.coverage import Coverage, Extents
from hal.compiled.values import Encoder
from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.errors import UnsupportedError
from hal.core.pool import Allocation
from hal.core.program import Program
from hal.core.target import Target
from hal.files.writing import replacing
from hal.importer.field import Field
from hal.importer.model import Model
from hal.runtime.threads import side_by_side
from hal.tuned.winners import Winners


def save(
    model: Model, extents: Extents, device: Device, targets: Sequence[Target], path: Path
) -> None:
    """With no target, the file has source for `device`'s own compiler."""
    with replacing(path) as partial, partial.open("wb") as file:
        writer = Writer(file)
        aims: Sequence[Target | None] = targets
        own = [_saved(model, extents, device, one, writer) for one in aims or [None]]
        value = Encoder(writer.add)

        def fields(some: Iterable[Field]) -> list[Any]:
            return [value((one.name, one.dtype, one.shape)) for one in some]

        interface = {
            "name": model.name,
            "inputs": fields(model.inputs),
            "optional": fields(model.overridable),
            "outputs": fields(model.outputs),
            "precision": model.precision,
            "metadata": model.metadata,
        }
        backend = device.info.backend.casefold()
        writer.finish(
            {"backend": backend, "model": interface, "targets": own, "calls": value.calls}
        )


def covered(model: Model, extents: Extents, device: Device, target: Target | None) -> Coverage:
    if target and extents:
        target.device.cache_bytes = None  # Micro-batches need an executable for each batch size.
    # Among open sizes, a tuned one is unlikely to be drawn, and would be left with no kernel.
    coverage = Coverage(
        model, target.device if target else device, None if extents else Winners(device)
    )
    coverage.cover(extents)
    return coverage


def contents_of(weights: Allocation) -> Array:
    weights.synchronize()
    weights.device.read(weights.handle, 0, content := np.empty(weights.nbytes, np.uint8))
    return content


def compile_objects(target: Target, programs: Iterable[Program]) -> dict[str, bytes]:
    """By the name of the function that gives each one's entry point."""
    named = {
        f"hal_program_{hashlib.sha256(repr(_text(x)).encode()).hexdigest()[:16]}": x
        for x in programs
    }
    jobs = [functools.partial(target.compile, *_text(x), name) for name, x in named.items()]
    return dict(zip(named, side_by_side(jobs, f"Compiling for {target.name}"), strict=True))


def _saved(
    model: Model, extents: Extents, device: Device, target: Target | None, writer: Writer
) -> dict[str, Any]:
    blobs, programs = dict[int, None](), dict[Program, int]()

    def add_blob(content: bytes | Array) -> int:
        blobs[number := writer.add(content)] = None
        return number

    @functools.cache
    def add_weights(weights: Allocation) -> int:
        return add_blob(contents_of(weights))

    def add_program(program: Program) -> int:
        return programs.setdefault(program, len(programs))

    entries = []
    for signature, one in covered(model, extents, device, target).executables:
        stored = executables.encode(one, add_blob, add_weights, add_program)
        entries.append([signature.shapes, add_blob(json.dumps(stored).encode())])
    code: dict[str, Any]
    if target is None:
        sources = [[add_blob(text.encode()), entry] for text, entry in map(_text, programs)]
        code = {"name": device.info.name, "programs": sources}
    else:
        objects = compile_objects(target, programs)
        with tempfile.TemporaryDirectory(prefix="hal-") as scratch:
            target.link(list(objects.values()), None, library := Path(scratch, "library"))
            code = {
                "name": target.name,
                "system": target.system,
                "machine": target.machine,
                "library": add_blob(library.read_bytes()),
                "pool": add_blob(target.pool().read_bytes()),
                "programs": list(objects),
            }
    return {**code, "executables": entries, "blobs": list(blobs)}


def _text(program: Program) -> tuple[str, str]:
    if program.text is None:
        raise UnsupportedError("a plugin's kernel was not compiled through Device.program")
    return program.text
