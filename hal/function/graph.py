"""A model's computation for one set of input shapes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hal.core.dtypes import Array
from hal.core.operator import Operator
from hal.core.symbol import Symbol
from hal.function.model import Node


@dataclass(frozen=True)
class Fused:
    """An elementwise operator in a step's epilogue. `None` marks the result among its inputs."""

    operator: Operator
    inputs: tuple[Symbol | None, ...]


@dataclass(frozen=True, eq=False)
class Step:
    """What will be one kernel."""

    nodes: tuple[Node, ...]
    """Those whose work it does. A copy of one of the model's outputs has none."""
    operator: Operator
    inputs: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]
    epilogue: tuple[Fused, ...] = ()
    whole: "Step | None" = None
    """If it takes a slice of the batch, the step that would take all of it."""

    @property
    def label(self) -> str:
        return self.nodes[0].label if self.nodes else "the model's output"

    @property
    def reads(self) -> Iterator[Symbol]:
        yield from self.inputs
        yield from self.epilogue_reads

    @property
    def epilogue_reads(self) -> Iterator[Symbol]:
        return (x for stage in self.epilogue for x in stage.inputs if x is not None)


@dataclass(frozen=True)
class Check:
    """A condition on values that only a run gives. `verify` raises if it does not hold."""

    label: str
    symbol: Symbol
    verify: Callable[[Array], None]


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Symbol]
    steps: Sequence[Step]
    outputs: Mapping[str, Symbol]
    """Each is contiguous."""
    checks: Sequence[Check] = ()
    assumed: Mapping[str, Array] = field(default_factory=dict)
    """The values of the tensors that decided a shape. The graph is right for no others."""

    @property
    def results(self) -> list[Symbol]:
        """What is read after a run."""
        return [*self.outputs.values(), *(check.symbol for check in self.checks)]
