"""A model's computation, with extents that may be symbolic. It knows neither ONNX nor memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hal.base import Array, cached_property
from hal.core import Operator
from hal.graph.symbol import Storage, Symbol


@dataclass(frozen=True, eq=False)
class Origin:
    """A node of the user's model, as errors and reports name it."""

    number: int
    """Its place among the file's nodes."""
    name: str
    label: str
    """What an error calls it."""
    kind: str


@dataclass(frozen=True)
class Fused:
    """An elementwise operator in a step's epilogue. `None` marks the result among its inputs."""

    operator: Operator
    inputs: tuple[Symbol | None, ...]


@dataclass(frozen=True, eq=False)
class Step:
    """What will be one kernel."""

    nodes: tuple[Origin, ...]
    """Those whose work it does. A copy of one of the model's outputs has none."""
    operator: Operator
    inputs: tuple[Symbol, ...]
    outputs: tuple[Symbol, ...]
    epilogue: tuple[Fused, ...] = ()
    whole: Step | None = None
    """If it takes a micro-batch or its tensors were moved, the step as it was before."""
    rewrites: tuple[str, ...] = ()
    """The names of those that made it."""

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

    def with_symbols(self, change: Callable[[Symbol], Symbol]) -> Step:
        """This step on what `change` gives for each symbol that it reads or writes."""
        epilogue = tuple(
            Fused(stage.operator, tuple(None if x is None else change(x) for x in stage.inputs))
            for stage in self.epilogue
        )
        inputs, outputs = tuple(map(change, self.inputs)), tuple(map(change, self.outputs))
        return replace(self, inputs=inputs, outputs=outputs, epilogue=epilogue)


@dataclass(frozen=True)
class Check:
    """A condition on values that tracing does not know. `verify` raises if it does not hold."""

    label: str
    symbol: Symbol
    verify: Callable[[Array], None]


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Symbol]
    steps: Sequence[Step]
    """In an order in which they can run."""
    outputs: Mapping[str, Symbol]
    """Each is contiguous, unless it is a cache."""
    checks: Sequence[Check] = ()
    kept: Sequence[Symbol] = ()
    """What the model's later segments read where it lies."""
    appended: Collection[Symbol] = ()
    """The caches that have grown, here or in an earlier segment."""

    @property
    def results(self) -> list[Symbol]:
        """What is read after a run."""
        checked = (check.symbol for check in self.checks if not check.symbol.storage.is_on_host)
        return [*self.outputs.values(), *checked, *self.kept]

    @cached_property
    def producers(self) -> Mapping[Storage, Step]:
        return {y.storage: step for step in self.steps for y in step.outputs}

    @cached_property
    def readers(self) -> Mapping[Storage, Sequence[Step | None]]:
        """The steps that read each storage, in order. None stands for the caller."""
        found: defaultdict[Storage, list[Step | None]] = defaultdict(list)
        for step in self.steps:
            for storage in dict.fromkeys(x.storage for x in step.reads):
                found[storage].append(step)
        for result in self.results:
            found[result.storage].append(None)
        return found

    def pruned(self) -> Graph:
        """Without the steps that no result needs."""
        needed, kept = {symbol.storage for symbol in self.results}, []
        for step in reversed(self.steps):
            if any(symbol.storage in needed for symbol in step.outputs):
                needed.update(symbol.storage for symbol in step.reads)
                kept.append(step)
        return replace(self, steps=kept[::-1])
