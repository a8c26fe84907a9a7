"""Rewrite tests/api.txt, the list of all that programs may rely on.

A class's member is listed only if it was before, or is named here: `list_api.py hal.Tensor.take`.
"""

import argparse
import ast
import dataclasses
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import hal
import hal.ort
from hal import cli
from hal.extension.abi import constant, ffi
from hal.plugin import hooks

LIST = Path(__file__).parents[1] / "tests/api.txt"
# These come from hal's functions, and their constructors take its internal types.
_NEVER_CONSTRUCTED = {
    *("Allocation", "Block", "Check", "Comparison", "Function", "Measurement", "NativeKernel"),
    *("OnnxNode", "PortableKernel", "Symbol", "WorkerContext", "WorkerLog"),
    *("ModelMetadata", "NodeArg", "RunOptions", "SessionOptions"),
}
_INHERITED_FROM_C = {"Lock": {"__exit__": "(*exception)"}}


def parameters(function: Callable[..., Any]) -> str:
    """A signature without `self` or annotations, and with only plain defaults spelt out."""

    def bare(one: inspect.Parameter) -> inspect.Parameter:
        default = one.default if one.default is one.empty or _is_literal(one.default) else ...
        return one.replace(annotation=one.empty, default=default)

    given = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    return str(inspect.Signature(list(map(bare, given)))).replace("Ellipsis", "...")


def _is_literal(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_literal, value))
    return isinstance(value, int | float | str | None)


def _members(kind: type) -> Iterator[str]:
    """Those that it has from no other public class."""
    public = {getattr(module, name) for module in (hal, hal.backend) for name in _classes(module)}
    inherited = {base for one in kind.__mro__[1:] if one in public for base in one.__mro__}
    for name, signature in _INHERITED_FROM_C.get(kind.__name__, {}).items():
        yield getattr(kind, name).__name__ + signature
    for base in kind.__mro__:
        if base in inherited or not base.__module__.startswith("hal."):
            continue
        try:
            source = textwrap.dedent(inspect.getsource(base))
        except OSError:  # A call made the class, as `namedtuple` does.
            source = ""
        stored = [
            node.attr
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if ast.unparse(node.value) == "self"
        ]
        written = re.findall(r"^    def (__\w+__)", source, re.MULTILINE)
        written += re.findall(r"__\w+__(?=[\w, ]* = _)", source)  # Made by a function.
        for name in (*vars(base), *inspect.get_annotations(base), *stored):
            is_special = name in written and not re.search("init|new|repr|del", name)
            if is_special or name[0] != "_":
                value = getattr(kind, name, None)
                is_abstract = name in getattr(kind, "__abstractmethods__", ())
                is_method = inspect.isfunction(value) or inspect.ismethod(value)
                yield name + (parameters(value) if is_method else "") + " abstract" * is_abstract


def _exports(module: Any) -> list[str]:
    if module is hal.backend:  # It also holds names that are not promised.
        return re.findall(r"\b(\w\w+) as \1\b", inspect.getsource(module))
    return list(module.__all__)


def _classes(module: Any) -> list[str]:
    values = {name: getattr(module, name) for name in _exports(module)}
    return [name for name, one in values.items() if type(one).__name__.endswith(("type", "Meta"))]


def _python(promised: set[str]) -> Iterator[str]:
    for module in (
        hal,
        hal.array,
        hal.array.linalg,
        hal.ops,
        hal.onnx_backend,
        hal.ort,
        hal.backend,
    ):
        for name in _exports(module):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isroutine(value):
                yield path + parameters(value)
            elif name in _classes(module) and value.__module__.startswith("hal."):
                own_init = inspect.isfunction(value.__init__) or hasattr(value, "_fields")
                is_made = own_init and name not in _NEVER_CONSTRUCTED
                is_made &= not getattr(value, "_is_protocol", False)
                yield path + (parameters(value) if is_made else "")
                bases = (one.__name__ for one in value.__bases__ if issubclass(one, Exception))
                yield from (f"{path} is {base}" for base in bases)
                members = (f"{path}.{member}" for member in _members(value))
                yield from (line for line in members if path_of(line) in promised)
            else:
                yield path
    yield from (f"hook {n}{parameters(f)}" for n, f in vars(hooks).items() if n.startswith("hal_"))


def _operators() -> Iterator[str]:
    for name, operator in hal.device("reference").registry.operators.items():
        if operator.__module__.startswith("hal.") and not name.startswith("hal_"):  # Internal.
            options = parameters(operator) if dataclasses.fields(operator) else "()"
            yield f"operator {name}{options}"


def _commands() -> Iterator[str]:
    (commands,) = (x for x in cli._parser()._actions if isinstance(x, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        for action in parser._actions:
            yield from (f"command {name} {one}" for one in action.option_strings or [action.dest])


def _header() -> Iterator[str]:
    """Offsets and sizes are those of a 64-bit machine."""
    text = Path(hal.get_include(), "hal_extension.h").read_text("utf-8")
    for name in re.findall(r"(?:#define HAL_(?=ABI)|HAL_(?=\w+ = ))(\w+)", text):
        yield f"header HAL_{name} = {constant(name)}"
    for struct in ffi.list_types()[1]:
        yield f"header sizeof({struct}) = {ffi.sizeof(struct)}"
        for name, field in ffi.typeof(struct).fields:
            yield f"header {struct}.{name} at {field.offset}: {field.type.cname}"
    for declaration in re.findall(r"static inline ([^{]*) {", text):
        yield f"header {' '.join(declaration.split())}"


def path_of(line: str) -> str:
    return re.split(r"[( ]", line)[0]


def api(added: Iterable[str] = ()) -> list[str]:
    promised = {*map(path_of, LIST.read_text("utf-8").splitlines()), *added}
    return sorted({*_python(promised), *_operators(), *_commands(), *_header()})


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in api(sys.argv[1:])), "utf-8")
