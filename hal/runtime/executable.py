"""An optimised graph with its kernels, for all the sizes at which its guards hold."""

from functools import partial

from hal.core.expression import Guards, Sizes
from hal.core.locks import Lock
from hal.core.symbol import formula_for
from hal.graph.constants import Constants
from hal.graph.graph import Graph
from hal.runtime.fallback import Fallback
from hal.runtime.lowering import Variant
from hal.runtime.memory import BORROWED, MemoryPlan
from hal.runtime.repetition import Lowerer
from hal.runtime.specialization import Specialization
from hal.runtime.threads import side_by_side

_KEPT = 16  # Specializations, and variants of each step.


class Executable:
    """It has neither addresses nor a queue, so all callers share it.

    Each step has guards of its own. Sizes that call for another kernel add a variant to that step,
    and leave the rest as it is.
    """

    def __init__(
        self,
        graph: Graph,
        memory: MemoryPlan,
        guards: Guards,
        constants: Constants,
        fallback: Fallback | None = None,
    ) -> None:
        self.graph, self.memory, self.guards = graph, memory, guards
        self.constants, self.fallback = constants, fallback
        self.labels = [step.label for step in graph.steps]
        self.tables = [storage for storage in memory.slots if storage.formula]
        self.grown_caches = {
            name: memory.slots[y.storage] - BORROWED
            for name, y in graph.outputs.items()
            if y in graph.appended and memory.slots[y.storage] >= BORROWED
        }
        """For each output that is a cache appended to in place, the number of its borrowed slot."""
        self.host_checks = [
            (one, formula_for(one.symbol)) for one in graph.checks if one.symbol.storage.is_on_host
        ]
        self.device_checks = [one for one in graph.checks if not one.symbol.storage.is_on_host]
        self._variants: list[tuple[Variant, ...]] = [()] * len(graph.steps)
        self._specializations: tuple[Specialization, ...] = ()
        self._lowering = Lock()

    def specialization(self, sizes: Sizes) -> Specialization:
        for known in self._specializations:
            if sizes[known.guards]:
                return known
        with self._lowering:
            found = self._found(sizes)
            missing = [k for k, one in enumerate(found) if one is None]
            lowerer = Lowerer(self.memory.slots, self.constants, sizes)
            # Compilers run outside the GIL, so the programs compile side by side.
            side_by_side([partial(self._add, number, lowerer, found) for number in missing])
            new = Specialization(list(filter(None, found)), self.labels)
            self._specializations = (new, *self._specializations)[:_KEPT]
        return new

    def _found(self, sizes: Sizes) -> list[Variant | None]:
        return [next((x for x in own if sizes[x.guards]), None) for own in self._variants]

    def _add(self, number: int, lowerer: Lowerer, found: list[Variant | None]) -> None:
        variant = lowerer.lower(self.graph.steps[number])
        self._variants[number] = (variant, *self._variants[number])[:_KEPT]
        found[number] = variant
