"""How a plugin changes a model's graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from hal.core import Operator
from hal.graph.symbol import Symbol

if TYPE_CHECKING:
    from hal.core.kernel import Kernel
    from hal.core.problem import Problem


class Site(Protocol):
    """A step of a graph, before anything is fused. Its extents may be symbolic."""

    @property
    def operator(self) -> Operator: ...

    @property
    def inputs(self) -> tuple[Symbol, ...]: ...

    def producer(self, position: int) -> Site | None:
        """The step whose only output is that very input, if nothing else reads it."""

    def apply(self, operator: Operator, *inputs: Symbol) -> Symbol:
        """Add an operator that has one output. It is folded if all its inputs are constants."""

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        """A view if the layout allows one, otherwise a copy."""


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """A plugin's rule that replaces a step of a graph by other steps."""

    name: str
    """What errors and `hal compare` call it."""
    replace: Callable[[Site], Symbol | None]
    """Is called in order for each step with one output. It gives a new output, or None."""


@dataclass(frozen=True, kw_only=True)
class Delegate:
    """Takes over each run of consecutive steps that it accepts, as one kernel."""

    name: str
    accepts: Callable[[Site], bool]
    build: Callable[[Problem[Any]], Kernel]
    """The problem's operator is a `Subgraph`."""
