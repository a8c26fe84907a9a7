"""An executable as a `Call` uses it: with few new sizes, and with new numbers all the time."""

import struct
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from hal.core import Device
from hal.runtime.bytecode import Register, Registers
from hal.runtime.executable import Executable
from hal.runtime.plan import Plan
from hal.runtime.recording import Recording
from hal.symbolic.scalar import word_of


class Callee:
    """The bytecode's arguments are extents, and then a call's `numbers`."""

    def __init__(
        self, device: Device, executable: Executable, numbers: int, plans: type[Plan] = Plan
    ) -> None:
        self.device, self.executable, self.plans = device, executable, plans
        self._recordings: dict[tuple[int, ...], Recording] = {}
        self._scalars = _scalar_words(executable, numbers)

    def recording(self, registers: Registers) -> Recording:
        if (choice := self.executable.conditions(registers)) not in self._recordings:
            self._recordings[choice] = Recording(self.executable, registers, self.device)
        return self._recordings[choice]

    def packer(self, recording: Recording, words: bytes) -> Callable[[list[Any]], bytes] | None:
        """What puts other numbers into a table's words, if they need no bytecode."""
        if (scalars := self._scalars) is None:
            return None
        registers = enumerate(recording.words.tolist())
        found = [(8 * k, *scalars[x]) for k, x in registers if x in scalars]
        starts, ends = [0, *(at + 8 for at, _, _ in found)], [*(at for at, _, _ in found), None]
        runs: list[Any] = [words[start:end] for start, end in zip(starts, ends, strict=True)]
        codes, order = f"={len(runs[0])}s", [0]
        for k, (_, position, code) in enumerate(found, start=1):
            codes += f"{code}{len(runs[k])}s"
            order += [len(runs) + position, k]
        pack, in_order = struct.Struct(codes).pack, itemgetter(*order if found else [slice(1)])
        return lambda numbers: pack(*in_order(runs + numbers))


def _scalar_words(executable: Executable, count: int) -> dict[Register, tuple[int, str]] | None:
    """For each register that holds a number as a kernel gets it, its position and `struct` code.

    None if the bytecode does anything else with a number, such as to check a guard.
    """
    code, found = executable.bytecode, dict[Register, tuple[int, str]]()
    numbers = {x: k for k, x in enumerate(code.arguments[len(code.arguments) - count :])}
    pushed: dict[Register, tuple[Any, ...]] = {}  # On the way to `word_of(number, dtype)`.
    for operation, target, a, b in code.instructions:
        if operation == "push" and b in numbers and code.initial[a] == (word_of,):
            pushed[target] = (numbers[b],)
        elif operation == "push" and a in pushed:
            pushed[target] = (*pushed[a], code.initial[b])
        elif operation == "call" and b in pushed:
            position, dtype = pushed[b]
            kind = {"i8": "q", "u8": "Q"}.get(dtype.str[1:], dtype.char)
            found[target] = (position, f"{kind}{8 - dtype.itemsize}x")
        elif any(x in numbers or x in found for x in (a, b)):
            return None
    return found
