"""Graphs with symbolic extents, at one set of sizes."""

import functools
from dataclasses import replace

from hal.core import Layout
from hal.graph.graph import Graph, Step
from hal.graph.symbol import Storage, Symbol
from hal.symbolic.expression import Sizes


class Concrete:
    """Graphs that share a storage before share one afterwards. Tables become constants."""

    def __init__(self, sizes: Sizes) -> None:
        self.originals: dict[Storage, Storage] = {}
        self._sizes = sizes
        self._storages: dict[Storage, Storage] = {}
        self._layouts: dict[Layout, Layout] = {}

    def graph(self, graph: Graph) -> Graph:
        @functools.cache
        def step(one: Step) -> Step:
            bound = self.operators(one).with_symbols(self.symbol)
            return replace(bound, whole=one.whole and step(one.whole))

        inputs = {name: self.symbol(x) for name, x in graph.inputs.items()}
        outputs = {name: self.symbol(y) for name, y in graph.outputs.items()}
        return Graph(inputs, list(map(step, graph.steps)), outputs)

    def operators(self, step: Step) -> Step:
        """The step with its options concrete, and its symbols as they are."""
        concrete = self._sizes.concrete
        epilogue = tuple(replace(one, operator=concrete(one.operator)) for one in step.epilogue)
        return replace(step, operator=concrete(step.operator), epilogue=epilogue)

    def symbol(self, x: Symbol) -> Symbol:
        return Symbol(self._storage(x.storage), self.layout(x.layout))

    def layout(self, layout: Layout) -> Layout:
        if (found := self._layouts.get(layout)) is None:
            offset, *numbers = map(
                self._sizes.concrete, (layout.offset, *layout.shape, *layout.element_strides)
            )
            shape, strides = tuple(numbers[: layout.ndim]), tuple(numbers[layout.ndim :])
            found = self._layouts[layout] = Layout(shape, layout.dtype, strides, offset)
        return found

    def _storage(self, storage: Storage) -> Storage:
        if not storage.is_constant and storage not in self._storages:
            contents = self._sizes[storage.formula] if storage.formula else None
            self._storages[storage] = Storage(self._sizes.concrete(storage.nbytes), contents)
            self.originals[self._storages[storage]] = storage
        return self._storages.get(storage, storage)
