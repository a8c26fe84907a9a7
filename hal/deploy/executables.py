"""An executable as JSON. Its programs, weights and following entry are stored apart from it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from hal.base import Array, UnsupportedError, blaming
from hal.core import Allocation, Program
from hal.deploy.values import Decoder, Encoder
from hal.runtime.bytecode import Bytecode
from hal.runtime.executable import (
    Command,
    Entry,
    Executable,
    Need,
    Place,
    Table,
    Verification,
    View,
)

if TYPE_CHECKING:
    from hal.deploy.decoding import DecodingRunner


class Encoding:
    """Stores executables. `blob` stores bytes, and gives a key for them that JSON can hold."""

    def __init__(self, blob: Callable[[Any], Any], *, as_source: bool = True) -> None:
        self.blob, self._as_source = blob, as_source
        self.weights: dict[Allocation, Any] = {}
        self.programs: dict[Any, Any] = {}

    def add(self, entry: Entry, executable: Executable) -> list[Any]:
        """Gives what a look-up needs: the entry's name, the constant arguments, and the blob."""
        text = json.dumps(_encoded(executable, self), separators=(",", ":"))
        values = (executable.bytecode.initial[k] for k in executable.bytecode.arguments)
        constants = [x if isinstance(x, int) else None for x in values]
        return [entry.name, constants, self.blob(text.encode())]

    def place(self, one: Place) -> Any:
        if not isinstance(one, int) and one not in self.weights:
            self.weights[one] = self.blob(contents_of(one))
        return one if isinstance(one, int) else [self.weights[one]]

    def program(self, one: Any) -> Any:
        if one not in self.programs:
            source, entry = text_of(one)
            as_source = self._as_source and [self.blob(source.encode()), entry]
            self.programs[one] = as_source or name_of(one)
        return self.programs[one]


def _encoded(executable: Executable, sink: Encoding) -> dict[str, Any]:
    value, code = Encoder(sink.blob), executable.bytecode
    place, following = sink.place, executable.following

    def view(one: View) -> list[Any]:
        return [place(one.place), value(one.dtype), *one[2:]]

    def command(one: Command) -> list[Any]:
        return [*one[:2], sink.program(one.program), *one[3:6], list(map(place, one.buffers))]

    def verification(one: Verification) -> list[Any]:
        with blaming(one.label):
            return [one.label, view(one.view), value(one.verify), one.is_known]

    initial = list(map(value, code.initial))
    return {
        "key": value(executable.key),
        "bytecode": [initial, code.instructions, code.arguments, code.inherited, code.defined],
        "inputs": {name: view(x) for name, x in executable.inputs.items()},
        "outputs": {name: view(y) for name, y in executable.outputs.items()},
        "appended": sorted(executable.appended),
        "needs": executable.needs,
        "tables": [[slot, value(dtype), elements] for slot, dtype, elements in executable.tables],
        "commands": list(map(command, executable.commands)),
        "words": sink.blob(executable.words.astype("<i4").view(np.uint8)),
        "labels": executable.labels,
        "verifications": list(map(verification, executable.verifications)),
        "following": following and [following.name, following.depth],
        "calls": value.calls,
    }


def decode(text: bytes, source: DecodingRunner) -> Executable:
    stored = json.loads(text)
    value, (initial, *code) = Decoder(stored["calls"], source.blob), stored["bytecode"]

    def place(one: Any) -> Place:
        return one if type(one) is int else source.weights(*one)

    def view(own: Any, dtype: Any, *registers: Any) -> View:
        return View(place(own), value(dtype), *registers)

    def command(step: int, condition: int, program: int, *rest: Any) -> Command:
        start, window_end, end, buffers = rest
        own = source.program(program)
        return Command(step, condition, own, start, window_end, end, list(map(place, buffers)))

    return Executable(
        key=value(stored["key"]),
        bytecode=Bytecode(list(map(value, initial)), *code),
        inputs={name: view(*x) for name, x in stored["inputs"].items()},
        outputs={name: view(*y) for name, y in stored["outputs"].items()},
        appended=set(stored["appended"]),
        needs=list(map(Need._make, stored["needs"])),
        tables=[Table(slot, value(dtype), elements) for slot, dtype, elements in stored["tables"]],
        commands=[command(*one) for one in stored["commands"]],
        words=source.blob(stored["words"]).view("<i4"),
        labels=stored["labels"],
        verifications=[
            Verification(label, view(*own), value(verify), is_known)
            for label, own, verify, is_known in stored["verifications"]
        ],
        following=stored["following"] and source.entry(*stored["following"]),
    )


def name_of(program: Program) -> str:
    """Of the function that gives a program's entry point in a library."""
    return f"hal_program_{xxh3_64_hexdigest(repr(text_of(program)).encode())}"


def text_of(program: Program) -> tuple[str, str]:
    if program.text is None:
        raise UnsupportedError("a plugin's kernel was not compiled through Device.program")
    return program.text


def contents_of(weights: Allocation) -> Array:
    weights.synchronize()
    if (own := weights.device.host_bytes(weights.handle)) is not None:
        return own[: weights.nbytes]
    weights.device.read(weights.handle, 0, content := np.empty(weights.nbytes, np.uint8))
    return content
