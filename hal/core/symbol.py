"""The tensors of a graph, before they have memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hal.core.dtypes import Array, as_dtype
from hal.core.layout import Layout, Strided


@dataclass(frozen=True, eq=False)
class Storage:
    """The memory behind symbols: an input, the result of a step, or a constant."""

    nbytes: int
    contents: Array | None = None
    """A constant's elements, flat and in memory order."""


@dataclass(frozen=True)
class Symbol(Strided):
    """A tensor of a graph being traced. Its shape is known; its value only if it is constant."""

    storage: Storage
    layout: Layout

    @classmethod
    def variable(cls, layout: Layout) -> Symbol:
        return cls(Storage(layout.nbytes), layout)

    @classmethod
    def constant(cls, value: ArrayLike) -> Symbol:
        """A constant that shares `value`'s memory if it can. Nobody may change that afterwards."""
        array = np.asarray(value)
        contents = np.require(array, as_dtype(array.dtype), ["C", "ALIGNED"]).ravel()
        return cls(Storage(contents.nbytes, contents), Layout.dense(array.shape, array.dtype))

    def with_layout(self, layout: Layout) -> Symbol:
        return Symbol(self.storage, layout)

    @property
    def value(self) -> Array | None:
        """The elements of a constant, otherwise None."""
        contents = self.storage.contents
        return None if contents is None else self.layout.view_of(contents.view(np.uint8))
