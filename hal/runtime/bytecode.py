"""The bytecode that turns a call's sizes into an executable's arguments, and its interpreter.

The code has no jumps. An instruction `(operation, target, a, b)` sets the register `target` from
the registers `a` and `b`. For an input of `n` floats, this finds its bytes and checks `n < 100`:

    registers:  0 = n,  1 = 4,  3 = 100,  5 = 1
    mul 2, 0, 1
    lt 4, 0, 3
    require 6, 4, 5

The library for C has the same interpreter, in deploy/source/model.c.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from hal.base import cached_property

Register: TypeAlias = int
Registers: TypeAlias = list[Any]
"""Their values, which are 64-bit integers unless they concern a call into Python."""


class _UnmetError(Exception):
    """The executable is not for these sizes."""


def _require(a: int, b: int) -> int:
    if a != b:
        raise _UnmetError
    return 1


# Files hold these names, so each keeps its meaning for good. The formulas of a kernel that is not
# chosen are evaluated too, which is why a division by zero gives 0.
OPERATIONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "min": min,
    "max": max,
    "lt": operator.lt,
    "eq": operator.eq,
    "require": _require,
    # A call into Python: `push` adds arguments to a tuple that begins with the function.
    "push": lambda call, argument: (*call, argument),
    "call": lambda condition, call: condition and call[0](*call[1:]),
}


class Instruction(NamedTuple):
    operation: str
    target: Register
    a: Register
    b: Register


@dataclass(frozen=True)
class Bytecode:
    initial: Sequence[Any]
    """The registers before a run: the constants, and None in all others."""
    instructions: Sequence[Instruction]
    arguments: Sequence[Register]
    """Where each of a call's numbers goes. It must equal any constant or earlier number there."""
    inherited: Mapping[str, Register]
    """Where the variables go that earlier segments of the model have defined."""
    defined: Mapping[str, Register]
    """The variables that these arguments define."""

    def run(self, numbers: tuple[Any, ...], earlier: Mapping[str, Any]) -> Registers | None:
        """The registers afterwards, or None if the executable is not for these numbers."""
        registers = list(self.initial)
        for register, position in self._open_arguments:
            registers[register] = numbers[position]
        if self._gather_arguments(registers) != numbers:
            return None
        for name, register in self.inherited.items():
            registers[register] = earlier[name]
        try:
            for operation, target, a, b in self._linked:
                registers[target] = operation(registers[a], registers[b])
        except _UnmetError:
            return None
        return registers

    @cached_property
    def _open_arguments(self) -> list[tuple[Register, int]]:
        positions = {register: k for k, register in enumerate(self.arguments)}
        return [pair for pair in positions.items() if self.initial[pair[0]] is None]

    @cached_property
    def _gather_arguments(self) -> Callable[[Registers], tuple[Any, ...]]:
        return gatherer(self.arguments)

    @cached_property
    def _linked(self) -> list[tuple[Callable[[Any, Any], Any], Register, Register, Register]]:
        return [(OPERATIONS[name], target, a, b) for name, target, a, b in self.instructions]


def gatherer(chosen: Sequence[Register]) -> Callable[[Registers], tuple[Any, ...]]:
    """A function that gives the values of the chosen registers."""
    if len(chosen) > 1:
        return operator.itemgetter(*chosen)
    return lambda registers: tuple([registers[one] for one in chosen])
