"""A model's computation for one set of input shapes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hal.core.operator import Operator
from hal.core.symbol import Symbol


@dataclass(frozen=True)
class Fused:
    """An elementwise operator in a step's epilogue. `None` marks the result among its inputs."""

    operator: Operator
    inputs: tuple[Symbol | None, ...]


@dataclass(frozen=True, eq=False)
class Step:
    """What will be one kernel."""

    label: str
    operator: Operator
    inputs: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]
    epilogue: tuple[Fused, ...] = ()

    @property
    def reads(self) -> Iterator[Symbol]:
        yield from self.inputs
        yield from (x for stage in self.epilogue for x in stage.inputs if x is not None)


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Symbol]
    steps: Sequence[Step]
    outputs: Mapping[str, Symbol]
    """Each is contiguous."""
