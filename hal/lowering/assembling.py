"""Writing a graph's variants down as an executable."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal.core import Allocation, LaunchTemplate
from hal.graph.graph import Check, Graph
from hal.graph.symbol import Storage, Symbol, listed_in
from hal.lowering.memory import MemoryPlan
from hal.runtime.assembler import Assembler
from hal.runtime.bytecode import Register
from hal.runtime.executable import BORROWED, Command, Executable, Need, Table, Verification, View
from hal.runtime.within import Within
from hal.symbolic.expression import Guards


@dataclass(frozen=True, eq=False)
class Variant:
    """How a step runs at the sizes for which the guards hold."""

    guards: Guards
    launches: tuple[LaunchTemplate, ...] | None = None
    """Their buffers are the arena's slots, and frozen weights.

    None if its kernel needs real tensors, and so is configured for each set of sizes.
    """
    scratch: tuple[int, ...] = ()
    """The bytes of slots -1, -2 and so on."""


class Assembly:
    """An executable in the making. `arguments` are as for `Assembler`."""

    def __init__(
        self,
        arguments: Iterable[Any],
        guards: Guards,
        memory: MemoryPlan,
        weights: Callable[[Storage], Allocation],
    ) -> None:
        self._code, self._slots, self._weights = Assembler(arguments), dict(memory.slots), weights
        self._code.require(guards)
        self._choose = functools.cache(self._code.choose)  # A model's layers have equal guards.
        self._needs: dict[tuple[int, Register], str] = {
            (slot, self._code.register(size)): memory.labels[slot]
            for slot, size in memory.sizes.items()
        }
        self._labels: list[str] = []

    def add_step(self, label: str, variants: Sequence[Variant]) -> None:
        """The first variant whose guards hold is the one that runs."""
        code, step = self._code, len(self._labels)
        self._labels.append(label)
        conditions = self._choose(tuple([one.guards for one in variants]))
        for variant, condition in zip(variants, conditions, strict=True):
            if variant.launches is None:
                code.commands.append(Command(step, condition, None, 0, 0, 0, ()))
            for launch in variant.launches or ():
                code.launch(step, condition, launch)
            for number, nbytes in enumerate(variant.scratch):
                needed = code.emit("mul", condition, code.register(nbytes, condition))
                self._needs.setdefault((~number, needed), label)

    def finish(self, key: Hashable, graph: Graph, **rest: Any) -> Executable:
        verifications = list(map(self._verification, graph.checks))
        grown = {name: y for name, y in graph.outputs.items() if y in graph.appended}
        return Executable(
            key=key,
            inputs={name: self._view(x) for name, x in graph.inputs.items()},
            outputs={name: self._view(y) for name, y in graph.outputs.items()},
            appended={name for name, y in grown.items() if self._slots[y.storage] >= BORROWED},
            tables=[self._table(one, slot) for one, slot in self._slots.items() if one.formula],
            needs=[Need(*need, label) for need, label in self._needs.items()],
            commands=self._code.commands,
            words=np.array(self._code.words, np.int32),
            labels=self._labels,
            verifications=verifications,
            bytecode=self._code.finish(),
            **rest,
        )

    def _view(self, x: Symbol) -> View:
        register, layout, slot = self._code.register, x.layout, self._slots.get(x.storage)
        shape, strides = (tuple(map(register, one)) for one in (x.shape, layout.element_strides))
        place = self._weights(x.storage) if slot is None else slot
        return View(place, x.dtype, shape, strides, register(layout.offset))

    def _table(self, storage: Storage, slot: int) -> Table:
        assert storage.formula
        register, listed = self._code.register, listed_in(storage)
        elements = register(storage.formula) if listed is None else tuple(map(register, listed))
        return Table(slot, storage.formula.arguments[0], elements)

    def _verification(self, check: Check) -> Verification:
        storage, verify = check.symbol.storage, check.verify
        if storage.formula and storage not in self._slots:  # No step reads this table.
            taken = set(self._slots.values())
            slot = self._slots[storage] = next(k for k in itertools.count() if k not in taken)
            self._needs[slot, self._code.register(storage.nbytes)] = check.label
        if isinstance(verify, Within):
            verify = verify.mapped(self._code.register)
        return Verification(check.label, self._view(check.symbol), verify, storage.is_on_host)
