"""An optimised graph with its kernels, for all the sizes at which its guards hold."""

from functools import partial

from hal.core.expression import Guards, Sizes
from hal.core.locks import Lock
from hal.graph.constants import Constants
from hal.graph.graph import Graph
from hal.runtime.fallback import Fallback
from hal.runtime.lowering import Variant, lower
from hal.runtime.memory import MemoryPlan
from hal.runtime.threads import side_by_side

_VARIANTS_KEPT = 16  # For each step.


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
        self._variants: list[tuple[Variant, ...]] = [()] * len(graph.steps)
        self._lowering = Lock()

    def variants(self, sizes: Sizes) -> list[Variant]:
        """Of each step."""
        if None in (found := self._found(sizes)):
            with self._lowering:
                found = self._found(sizes)
                missing = [k for k, one in enumerate(found) if one is None]
                # Compilers run outside the GIL, so the programs compile side by side.
                side_by_side([partial(self._add, number, sizes, found) for number in missing])
        return list(filter(None, found))

    def _found(self, sizes: Sizes) -> list[Variant | None]:
        found: list[Variant | None] = []
        for variants in self._variants:
            for variant in variants:
                if sizes[variant.guards]:
                    found.append(variant)
                    break
            else:
                found.append(None)
        return found

    def _add(self, number: int, sizes: Sizes, found: list[Variant | None]) -> None:
        variant = lower(self.graph.steps[number], self.memory.slots, self.constants, sizes)
        self._variants[number] = (variant, *self._variants[number])[:_VARIANTS_KEPT]
        found[number] = variant
