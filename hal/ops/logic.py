"""Comparing elements, and choosing between them."""

from collections.abc import Iterator

import numpy as np

from hal.base import Array, DType
from hal.core import Body, Case, Layout
from hal.graph import Symbol
from hal.ops.checks import require_dtype
from hal.ops.elementwise import CASE_SHAPE, Elementwise, Formula

TRUE = Symbol.constant(True)


class Comparison(Formula):
    kinds = "fiub"

    def result_dtype(self, *inputs: Layout) -> DType:
        return np.dtype(bool)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield from super().cases()
        close = np.array([[2**60], [2**60 + 1]])
        name = "ties, and integers that a float rounds alike"
        yield Case(name, cls(), [close, close.T], dtypes=[int])


Equal = Comparison.of("equal", np.equal, "out = x == y;")
Less = Comparison.of("less", np.less, "out = x < y;")


class Where(Elementwise):
    name, inputs, source = "where", ("condition", "x", "y"), "out = condition ? x : y;"
    is_exact = True

    def check_dtypes(self, *inputs: Layout) -> None:
        require_dtype(self.name, inputs[0], kinds="b")
        require_dtype(self.name, *inputs[1:])

    def result_dtype(self, *inputs: Layout) -> DType:
        return inputs[1].dtype

    def reference(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)

    def portable(self, *inputs: Layout) -> Body:
        if inputs[1].dtype != bool:
            return super().portable(*inputs)
        # GCC does not vectorise a choice between two bools.
        return Body(source="out = (condition & x) | (!condition & y);", inputs=self.inputs)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("plain", cls(), [np.arange(CASE_SHAPE[-1]) % 3 == 0, CASE_SHAPE, (3, 1)])
