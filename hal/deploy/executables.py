"""Storing executables as JSON, in a .hal file or in the compile cache, and running them from there.

An executable's programs, weights and following entry are stored apart from it.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import starmap
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from xxhash import xxh3_64_hexdigest

from hal.base import Array, UnsupportedError, blaming, page_out
from hal.core import Device, Layout, Program
from hal.core.pool import Allocation, Deferred
from hal.deploy.host import StoredDevice
from hal.deploy.values import Decoder, Encoder
from hal.graph.interface import UndecidedError
from hal.runtime.arguments import Arguments, Shaped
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
from hal.runtime.plan import Plan
from hal.runtime.runner import Only, Runner


class Encoding:
    """Stores executables. `blob` stores bytes, and gives a key for them that JSON can hold."""

    def __init__(self, blob: Callable[[Any], Any], *, as_source: bool = True) -> None:
        self.blob, self._as_source = blob, as_source
        self.weights: dict[Allocation, Any] = {}
        self.programs: dict[Any, Any] = {}

    def add(self, entry: Entry, executable: Executable) -> list[Any]:
        """Gives what a look-up needs: the entry's name, the constant arguments, and the blob."""
        text = json.dumps(self._encoded(executable), separators=(",", ":"))
        values = (executable.bytecode.initial[k] for k in executable.bytecode.arguments)
        constants = [x if isinstance(x, int) else None for x in values]
        return [entry.name, constants, self.blob(text.encode())]

    def _encoded(self, executable: Executable) -> dict[str, Any]:
        value, code = Encoder(self.blob), executable.bytecode

        def view(one: View) -> list[Any]:
            return [self._place(one.place), value(one.dtype), *one[2:]]

        def command(one: Command) -> list[Any]:
            program, buffers = self._program(one.program), list(map(self._place, one.buffers))
            return [*one[:2], program, *one[3:6], buffers]

        def verification(one: Verification) -> list[Any]:
            with blaming(one.label):
                return [one.label, view(one.view), value(one.verify), one.is_known]

        initial, following = list(map(value, code.initial)), executable.following
        return {
            "key": value(executable.key),
            "bytecode": [initial, code.instructions, code.arguments, code.inherited, code.defined],
            "inputs": {name: view(x) for name, x in executable.inputs.items()},
            "outputs": {name: view(y) for name, y in executable.outputs.items()},
            "appended": sorted(executable.appended),
            "needs": executable.needs,
            "tables": [[slot, value(dtype), items] for slot, dtype, items in executable.tables],
            "commands": list(map(command, executable.commands)),
            "words": self.blob(executable.words.astype("<i4").view(np.uint8)),
            "labels": executable.labels,
            "verifications": list(map(verification, executable.verifications)),
            "following": following and [following.name, following.depth],
            "calls": value.calls,
        }

    def _place(self, one: Place) -> Any:
        if not isinstance(one, int) and one not in self.weights:
            self.weights[one] = self.blob(contents_of(one))
        return one if isinstance(one, int) else [self.weights[one]]

    def _program(self, one: Any) -> Any:
        if one not in self.programs:
            source, entry = text_of(one)
            as_source = self._as_source and [self.blob(source.encode()), entry]
            self.programs[one] = as_source or name_of(one)
        return self.programs[one]


class DecodingRunner(Runner[Plan]):
    """Decodes an executable, loads a program and uploads weights when each is first needed.

    `blob` gives the bytes under a key, and `first` is the name of the model's first entry.
    """

    def __init__(
        self, device: Device, caches: Mapping[str, int], blob: Callable[[Any], Array], first: Any
    ) -> None:
        super().__init__(device, Plan, caches)
        self.blob, self._decoded = blob, dict[Hashable, Executable]()
        self._entries, self._programs = dict[Hashable, Entry](), dict[str, Callable[[], Program]]()
        self._weights: WeakValueDictionary[Any, Allocation] = WeakValueDictionary()
        self._whole = self.entry(first, 0)

    @abstractmethod
    def _listed(self) -> Iterable[Any]:
        """What `Encoding.add` gave for each executable."""

    def entry(self, name: Hashable, depth: int) -> Entry:
        return self._entries.setdefault(name, Entry(depth, name))

    def weights(self, key: Hashable) -> Allocation:
        if (known := self._weights.get(key)) is None:
            upload = partial(_upload, self.device, content := self.blob(key))
            known = self._weights.setdefault(key, Deferred(self.device, content.size, upload))
        return known

    def program(self, stored: Any) -> Callable[[], Program]:
        """`stored` is a name in the file's machine code, or source's blob and entry point."""
        if (key := str(stored)) not in self._programs:
            device = self.device
            self._programs[key] = cache(
                partial(device.stored_program, stored)
                if isinstance(device, StoredDevice)
                else partial(device.compile, self.blob(stored[0]).tobytes().decode(), stored[1])
            )
        return self._programs[key]

    def results(self, inputs: Mapping[str, Shaped], only: Only = None) -> dict[str, Layout]:
        executable, registers = self._find(self._whole, Arguments.of_all(inputs, self.caches), {})
        if executable.following:
            raise UndecidedError("its shape follows from values; evaluate the model first")
        views = {**executable.inputs, **executable.outputs} if only else executable.outputs
        return {name: view.layout(registers) for name, view in views.items()}

    def _entry(self, only: Only) -> Entry:
        return self._whole

    def _fitting(self, entry: Entry, arguments: Arguments) -> Iterator[Executable]:
        """The stored executables that may take these arguments."""
        for name, constants, blob in self._listed():
            pairs = zip(constants, arguments.numbers, strict=False)
            if name == entry.name and all(starmap(_may_be, pairs)):
                if blob not in self._decoded:
                    self._decoded[blob] = self._decode(self.blob(blob).tobytes())
                yield self._decoded[blob]

    def _decode(self, text: bytes) -> Executable:
        stored = json.loads(text)
        value, (initial, *code) = Decoder(stored["calls"], self.blob), stored["bytecode"]

        def place(one: Any) -> Place:
            return one if type(one) is int else self.weights(*one)

        def view(own: Any, dtype: Any, *registers: Any) -> View:
            return View(place(own), value(dtype), *registers)

        def command(step: int, condition: int, program: int, *rest: Any) -> Command:
            start, window_end, end, buffers = rest
            own = self.program(program)
            return Command(step, condition, own, start, window_end, end, list(map(place, buffers)))

        return Executable(
            key=value(stored["key"]),
            bytecode=Bytecode(list(map(value, initial)), *code),
            inputs={name: view(*x) for name, x in stored["inputs"].items()},
            outputs={name: view(*y) for name, y in stored["outputs"].items()},
            appended=set(stored["appended"]),
            needs=list(map(Need._make, stored["needs"])),
            tables=[
                Table(slot, value(dtype), elements) for slot, dtype, elements in stored["tables"]
            ],
            commands=[command(*one) for one in stored["commands"]],
            words=self.blob(stored["words"]).view("<i4"),
            labels=stored["labels"],
            verifications=[
                Verification(label, view(*own), value(verify), is_known)
                for label, own, verify, is_known in stored["verifications"]
            ],
            following=stored["following"] and self.entry(*stored["following"]),
        )


def _may_be(constant: int | None, number: Any) -> bool:
    """Whether an argument fits an executable, which has None where it takes a variable."""
    return number not in (-1, 0, 1) if constant is None else bool(number == constant)


def _upload(device: Device, content: Array) -> Allocation:
    if not (uploaded := device.adopt(content).allocation).is_borrowed:
        page_out(content)
    return uploaded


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
