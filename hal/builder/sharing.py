"""Common subexpression elimination, as steps are added."""

from collections.abc import Hashable, Iterable

from hal.builder.builder import GraphBuilder
from hal.builder.constants import Constants
from hal.core import Layout, Operator
from hal.graph import Step, limits
from hal.graph.symbol import Storage, Symbol, small_constant


class SharingBuilder(GraphBuilder):
    """The same operator on the same inputs gives the same symbols, even in a later segment."""

    def __init__(
        self,
        constants: Constants,
        budget: limits.FoldingBudget,
        channels_last: bool,
        earlier: dict[Hashable, tuple[Symbol, ...]],
        resident: Iterable[Storage],
    ) -> None:
        super().__init__(constants, budget, channels_last)
        self.results, self._written = dict(earlier), set(resident)

    def _add(
        self, operator: Operator, inputs: tuple[Symbol, ...], layouts: tuple[Layout, ...]
    ) -> tuple[Symbol, ...]:
        if not type(operator).__module__.startswith("hal."):  # Its options may have no hash.
            return super()._add(operator, inputs, layouts)
        outputs = self.results.setdefault(
            (operator, layouts, *(small_constant(x) or x for x in inputs)),
            tuple(map(Symbol.variable, layouts)),
        )
        if not self._written.issuperset(y.storage for y in outputs):
            self._written.update(y.storage for y in outputs)
            self.steps.append(Step(self.nodes, operator, inputs, outputs))
        return outputs
