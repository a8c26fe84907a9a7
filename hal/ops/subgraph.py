"""A part of a graph that a plugin has taken over."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hal.base import Array
from hal.core import Case, Layout, Operator
from hal.graph import Delegate
from hal.ops.activations import Relu
from hal.ops.linear import Matmul
from hal.ops.terms import Composite, Term


@dataclass(frozen=True, kw_only=True)
class View(Operator):
    """The input's elements with the axes in `order`, flattened, and then read by `layout`."""

    name, is_exact = "hal_view", True
    order: tuple[int, ...]
    layout: Layout

    def infer(self, x: Layout) -> Layout:
        return Layout.dense(self.layout.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        flat = x.transpose(self.order).ravel()
        return replace(self.layout, dtype=flat.dtype).view_of(flat.view(np.uint8))


@dataclass(frozen=True, kw_only=True)
class Subgraph(Composite):
    """Each term is one of the model's operators, or a `View`."""

    name = "hal_subgraph"
    delegate: Delegate | None = None

    @classmethod
    def cases(cls) -> Iterator[Case]:
        layer = cls(terms=(Term(Matmul(), (0, 1)), Term(Relu(), (2,))), results=(3,))
        yield Case("a dense layer", layer, [(3, 5), (5, 2)], dtypes=["float32"])
