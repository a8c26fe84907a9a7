"""An optimised graph with its kernels, for all the sizes at which its guards hold."""

from collections.abc import Hashable, Iterable
from functools import partial
from typing import Any

from hal.base import Lock
from hal.base.parallel import in_parallel
from hal.builder.constants import Constants
from hal.graph import Graph
from hal.lowering.assembling import Assembly, Variant
from hal.lowering.fallback import Fallback
from hal.lowering.memory import MemoryPlan
from hal.lowering.repetition import Lowerer
from hal.runtime.executable import Entry, Executable
from hal.symbolic.expression import Guards, Sizes


class LoweredGraph:
    """Each step has guards of its own.

    Sizes that call for another kernel add a variant to that step, and leave the rest as it is.
    """

    kept_variants: int | None = 16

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
        self.variants: list[tuple[Variant, ...]] = [()] * len(graph.steps)
        self._lowering = Lock()

    def variants_for(self, sizes: Sizes) -> list[Variant]:
        """One for each step. Those that are missing are built."""
        with self._lowering:
            lowerer, steps = self.lowerer(sizes), range(len(self.variants))
            jobs = [partial(self.variant, k, lowerer) for k in steps if not self._known(k, sizes)]
            in_parallel(jobs, "Building kernels")  # Compilers run outside the GIL.
            return [self.variant(k, lowerer) for k in steps]

    def lowerer(self, sizes: Sizes) -> Lowerer:
        return Lowerer(self.memory.slots, self.constants, sizes)

    def variant(self, step: int, lowerer: Lowerer) -> Variant:
        """The one for the lowerer's sizes."""
        if (found := self._known(step, lowerer.sizes)) is None:
            found = lowerer.lower(self.graph.steps[step])
            self.variants[step] = (found, *self.variants[step])[: self.kept_variants]
        return found

    def assemble(
        self, key: Hashable = (), arguments: Iterable[Any] = (), following: Entry | None = None
    ) -> Executable:
        """With all the variants so far."""
        assembly = Assembly(arguments, self.guards, self.memory, self.constants.allocation)
        for step, variants in zip(self.graph.steps, self.variants, strict=True):
            assembly.add_step(step.label, variants)
        return assembly.finish(key, self.graph, following=following, origin=self)

    def _known(self, step: int, sizes: Sizes) -> Variant | None:
        return next((one for one in self.variants[step] if sizes[one.guards]), None)
