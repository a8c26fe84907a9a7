"""What the passes share: finding, replacing and joining a graph's steps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from hal.core import Operator
from hal.graph import Graph, Origin, Step, Symbol


def made_by(graph: Graph, x: Symbol, *kinds: type[Operator]) -> Step | None:
    """The step that writes the storage of `x`, if its operator is one of `kinds`."""
    step = graph.producers.get(x.storage)
    return step if step and type(step.operator) in kinds else None


def expanded(graph: Graph, by: Callable[[Step], Sequence[Step] | None]) -> Graph:
    """The graph with each step replaced by those that `by` gives for it, if it gives any."""
    return replace(graph, steps=[one for step in graph.steps for one in by(step) or [step]])


def origins(steps: Iterable[Step]) -> tuple[Origin, ...]:
    return tuple({node.number: node for step in steps for node in step.nodes}.values())


def rewrites(steps: Iterable[Step], last: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(name for step in steps for name in step.rewrites), last]))
