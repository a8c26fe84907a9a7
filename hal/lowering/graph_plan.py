"""A plan that has the graph which it was compiled from."""

from collections.abc import Sequence
from functools import partial

from hal.base import blaming, cached_property
from hal.base.parallel import in_parallel
from hal.builder.constants import Constants
from hal.core import Kernel, Layout, Queue, Tensor
from hal.graph import Graph, Step, Symbol
from hal.graph.concrete import Concrete
from hal.lowering.lowered import LoweredGraph
from hal.lowering.memory import plan_memory
from hal.lowering.variants import problem_of
from hal.runtime.arena import Arena
from hal.runtime.plan import Plan
from hal.symbolic.expression import Guards, Sizes, sizes_of


class GraphPlan(Plan):
    """Can configure each step on real tensors: to time or check it, or if it has no launches."""

    @property
    def lowered(self) -> LoweredGraph:
        return self.executable.origin  # type: ignore[no-any-return]

    @cached_property
    def sizes(self) -> Sizes:
        return sizes_of(self.variables)

    @cached_property
    def concrete(self) -> Concrete:
        return Concrete(self.sizes)

    @cached_property
    def graph(self) -> Graph:
        """The optimised graph, at these sizes."""
        return self.concrete.graph(self.lowered.graph)

    @cached_property
    def kernels(self) -> list[Kernel]:
        """One for each step."""
        return self.configured(range(len(self.lowered.graph.steps)))

    def tensor(self, symbol: Symbol) -> Tensor:
        """Where a symbol lies. A step's result is overwritten once its last reader has run."""
        storage, layout = symbol.storage, self.concrete.layout(symbol.layout)
        slot = self.lowered.memory.slots.get(self.concrete.originals.get(storage, storage))
        if slot is None:
            return self.lowered.constants.tensor(Symbol(storage, layout))
        return Tensor(self.arena.blocks[slot], layout)

    def configured(self, steps: Sequence[int]) -> list[Kernel]:
        own, workspace = self.lowered.graph.steps, dict[tuple[Layout, ...], tuple[Tensor, ...]]()
        return in_parallel([partial(self._configure, own[k], workspace) for k in steps])

    def _configure(self, step: Step, workspace: object) -> Kernel:
        with blaming(step.label), self._boundary:
            problem = problem_of(self.concrete.operators(step), self.tensor, workspace)
            if (winners := self.lowered.constants.winners) and (tuned := winners.build(problem)):
                return tuned
            if fallback := self.lowered.fallback:
                return fallback.configure(step.label, problem)
            return self.queue.device.configure(problem)


def plan_of(graph: Graph, constants: Constants, queue: Queue) -> GraphPlan:
    """For a graph with no symbolic extent, as it is."""
    lowered = LoweredGraph(graph, plan_memory(graph), Guards.of(()), constants)
    lowered.variants_for(Sizes())
    registers = (executable := lowered.assemble()).bytecode.run((), {})
    assert registers
    (arena := Arena(queue)).grow(arena.lacking(executable, registers))
    return GraphPlan(executable, registers, {}, arena)
