"""A model as a library for C, which holds its weights, its thread pool and an interpreter."""

import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from hal.base import ArgumentError, CompileError
from hal.core.target import Target
from hal.deploy.c_data import Data
from hal.deploy.coverage import cover
from hal.deploy.extents import Extents, likely_caches, with_extents
from hal.deploy.saving import compile_objects
from hal.files.writing import make_folder, replacing
from hal.function.state import State
from hal.onnx.model import Model

_LIBRARIES = {"win32": "{}.dll", "darwin": "lib{}.dylib"}


def files_for(folder: Path, name: str, target: Target) -> tuple[Path, Path]:
    """The header and the library."""
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ArgumentError(f"the name of a library must be an identifier of C, not {name!r}")
    return folder / f"{name}.h", folder / _LIBRARIES.get(target.system, "lib{}.so").format(name)


def write_library(
    model: Model, given: Extents, links: Mapping[str, str], target: Target, folder: Path, name: str
) -> None:
    """`links` is the state, as `hal.load` takes it."""
    header, library = files_for(folder, name, target)
    _check_name(name, target)
    state = State(model, links, target.device)
    fed = {*state.links.values()}
    model, extents = with_extents(model, given, [x for x in model.overridable if x.name in fed])
    caches = {x: axis for x, axis in likely_caches(model).items() if x in fed}
    first = cover(model, extents, target.device, target, caches)
    state = State(model, links, target.device)  # Some of the extents are fixed now.

    make_folder(folder)
    # Neither file is replaced unless both are complete.
    with replacing(header) as new_header:
        new_header.write_text(declarations := _source("model.h", name))
        with replacing(library) as partial:
            with partial.with_name("weights.bin").open("wb") as weights:
                data = Data(model, state, caches, first, weights)
            objects = compile_objects(target, data.programs)
            partial.with_name("data.h").write_text("\n".join(data.lines(objects)))
            shown = f"#pragma GCC visibility push(default)\n{declarations}"
            (caller := partial.with_name("model.c")).write_text(
                f"{shown}\n#pragma GCC visibility pop\n{_source('model.c', name)}"
            )
            target.link(list(objects.values()), caller, partial)


def _source(file: str, name: str) -> str:
    text = resources.files("hal.deploy").joinpath("source", file).read_text("utf-8")
    return re.sub("MODEL(_[A-Z])?", lambda x: name.upper() + x[1] if x[1] else name, text)


def _check_name(name: str, target: Target) -> None:
    """A caller that included both headers would get the system's `X_OK`, or its `sem_open`."""

    def compile_beside(text: str) -> None:
        target.compile(f"{_source('neighbours.h', name)}\n{text}", "0", "hal_trial")

    compile_beside("")
    try:
        compile_beside(_source("model.h", name))
    except CompileError:
        raise ArgumentError(
            f"a library called {name!r} would declare {name.upper()}_OK, {name}_open and others, "
            f"of which the system's headers already have one; choose another --name"
        ) from None
