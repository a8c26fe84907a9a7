"""Turning symbolic expressions into bytecode. What is asked for twice is computed once."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from hal.core import LaunchTemplate
from hal.runtime.bytecode import OPERATIONS, Bytecode, Instruction, Register
from hal.runtime.executable import Command
from hal.symbolic.expression import Expression, Formula, Guards, unbound
from hal.symbolic.extent import SMALLEST_VARIABLE, Extent
from hal.symbolic.scalar import Number, converted

NATIVE: dict[object, str] = {
    min: "min",
    max: "max",
    **{getattr(operator, x): x for x in ("add", "sub", "mul", "floordiv", "mod", "lt", "eq")},
}
"""The functions in formulas that are instructions. Any other is a call into Python."""


class Assembler:
    def __init__(self, arguments: Iterable[Any] = ()) -> None:
        """Each argument is a constant, a variable, or plus or minus a variable's extent."""
        self._initial: list[Any] = []
        self._instructions: list[Instruction] = []
        self._known: dict[Hashable, Register] = {}
        """Of each constant, expression and instruction so far."""
        self._conditional: set[Register] = set()
        """Those that follow from a call which is made only under a condition."""
        self._inherited: dict[str, Register] = {}
        self._defined: dict[str, Register] = {}
        self.commands: list[Command] = []
        self.words: list[Register] = []
        self.false, self.true = self.constant(0), self.constant(1)
        self._arguments = list(map(self._argument, arguments))

    def constant(self, value: Hashable) -> Register:
        key = value if type(value) is int else (type(value), value)
        if key not in self._known:
            self._known[key] = self._new(value)
        return self._known[key]

    def register(self, value: Any, condition: Register | None = None) -> Register:
        """The register with a value. Calls into Python are made only if `condition` holds."""
        if not isinstance(value, Expression):
            return self.constant(value)
        if value in self._known:
            return self._known[value]
        pending, condition = [value], self.true if condition is None else condition

        def find(one: Expression) -> Register | None:
            return self._known.get(one, self._known.get((one, condition)))

        while (found := find(value)) is None:  # A model's formulas may be too deep for recursion.
            if missing := [one for one in pending[-1].operands if find(one) is None]:
                pending += missing
            elif find(ready := pending.pop()) is None:
                result = self._evaluate(ready, condition)
                self._known[(ready, condition) if result in self._conditional else ready] = result
        return found

    def emit(self, operation: str, a: Register, b: Register) -> Register:
        if operation == "mul" and self.true in (a, b):
            return b if a == self.true else a
        x, y = self._initial[a], self._initial[b]
        if type(x) is type(y) is int and (x == y or operation != "require"):
            return self.constant(int(OPERATIONS[operation](x, y)))
        if (operation, a, b) not in self._known:
            target = self._known[operation, a, b] = self._new(None)
            self._instructions.append(Instruction(operation, target, a, b))
            if {a, b} & self._conditional or (operation == "call" and a != self.true):
                self._conditional.add(target)
        return self._known[operation, a, b]

    def require(self, guards: Guards) -> None:
        """A run ends at the first of these that does not hold."""
        for expression, value in guards.expected:
            self.emit("require", self.register(expression), self.constant(_plain(value)))

    def choose(self, alternatives: tuple[Guards, ...]) -> list[Register]:
        """For each alternative, whether it is the first that holds. One of them is required to."""
        chosen, none_yet = [], self.true
        for guards in alternatives:
            holds = self.true
            for expression, value in guards.expected:
                found = self.register(expression, holds)
                holds = self.emit(
                    "mul", holds, self.emit("eq", found, self.constant(_plain(value)))
                )
            chosen.append(self.emit("mul", none_yet, holds))
            none_yet = self.emit("lt", holds, none_yet)
        self.emit("require", none_yet, self.false)
        return chosen

    def launch(self, step: int, condition: Register, launch: LaunchTemplate) -> None:
        (program, window, values, buffers), start = launch, len(self.words)
        self.words += [self.register(word, condition) for word in (*window, *values)]
        span = (start, start + len(window), len(self.words))
        self.commands.append(Command(step, condition, program, *span, buffers))

    def finish(self) -> Bytecode:
        code = (self._initial, self._instructions, self._arguments)
        return Bytecode(*code, self._inherited, self._defined)

    def _new(self, value: Any) -> Register:
        self._initial.append(value)
        return len(self._initial) - 1

    def _argument(self, value: Any) -> Register:
        if not isinstance(value, Expression):
            return self.constant(value)
        if value not in self._known:
            own = self._known[value] = self._new(None)
            variable: Any = value
            if isinstance(value, Extent):
                (((variable,), sign),) = value.terms.items()
                own = own if sign > 0 else self.emit("sub", self.false, own)
                is_small = self.emit("lt", own, self.constant(SMALLEST_VARIABLE))
                self.emit("require", is_small, self.false)
            self._known[variable] = self._defined[variable.arguments[0]] = own
        return self._known[value]

    def _evaluate(self, expression: Expression, condition: Register) -> Register:
        """The operands have their registers already."""

        def combined(operation: str, operands: Iterable[Register]) -> Register:
            return functools.reduce(functools.partial(self.emit, operation), operands)

        def own(values: Iterable[Any]) -> list[Register]:
            return [self.register(one, condition) for one in values]

        if isinstance(expression, Extent):
            terms = expression.terms.items()
            return combined("add", [combined("mul", own([*xs, scale])) for xs, scale in terms])
        function: Callable[..., Any]
        arguments: tuple[Any, ...]
        if isinstance(expression, Number):
            function, arguments = converted, (expression.source, expression.kind)
        else:
            assert isinstance(expression, Formula)
            function, arguments = expression.function, expression.arguments
        if function is unbound:
            return self._inherited.setdefault(arguments[0], self._new(None))
        if is_native(expression):
            return combined(NATIVE[function], own(arguments))
        call = combined("push", [self.constant((function,)), *own(arguments)])
        return self.emit("call", condition, call)


def is_native(expression: Expression) -> bool:
    """Whether an expression is an instruction on integers, given its operands."""
    if not isinstance(expression, Formula) or expression.function not in NATIVE:
        return isinstance(expression, Extent)
    arguments = expression.arguments
    return len(arguments) > 1 and all(isinstance(one, int | Extent | Formula) for one in arguments)


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else value
