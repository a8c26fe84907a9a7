"""Elementwise operators with some operands as scalars, which travel with a launch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hal.base import Array, is_float, widened
from hal.core import Body, Case, Layout, Operator, Rounding
from hal.ops.arithmetic import Sub
from hal.ops.elementwise import CASE_SHAPE
from hal.symbolic.scalar import kind_of

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class WithScalars(Operator):
    """`operator` need not be one that the registry knows."""

    name, is_elementwise = "hal_with_scalars", True
    operator: Operator
    scalars: tuple[Any, ...]
    """For each operand a NumPy scalar, a symbolic one, or None for a tensor."""

    def infer(self, *inputs: Layout) -> Layout:
        (result,) = self.operator.output_layouts(self._layouts(inputs))
        return result

    def reference(self, *inputs: Array) -> Array | tuple[Array, ...]:
        return self.operator.reference(*self._arrays(inputs))

    def tolerance(self, rounding: Rounding, *inputs: Array) -> ArrayLike:
        return self.operator.tolerance(rounding, *self._arrays(inputs))

    def portable(self, *inputs: Layout) -> Body:
        body = self.operator.portable(*self._layouts(inputs))
        assert body is not None
        named = {k: x for k, x in zip(body.inputs, self.scalars, strict=True) if x is not None}
        tensors = tuple(name for name in body.inputs if name not in named)
        return replace(body, inputs=tensors, scalars={**body.scalars, **named})

    @classmethod
    def cases(cls) -> Iterator[Case]:
        from_a_third = cls(operator=Sub(), scalars=(np.float32(1 / 3), None))
        yield Case("a first operand", from_a_third, [CASE_SHAPE], dtypes=["float32"])

    def _layouts(self, inputs: Sequence[Layout]) -> list[Layout]:
        """A float32 scalar serves float16 tensors too."""
        floats = [x.dtype for x in inputs if is_float(x.dtype)]
        dtypes = [np.dtype(kind_of(x)) for x in self.scalars if x is not None]
        own = [floats[0] if floats and is_float(dtype) else dtype for dtype in dtypes]
        return self._merged(inputs, [Layout.dense((), dtype) for dtype in own])

    def _arrays(self, inputs: Sequence[Array]) -> list[Array]:
        return self._merged(inputs, [widened(np.asarray(x)) for x in self.scalars if x is not None])

    def _merged(self, tensors: Sequence[T], scalars: Sequence[T]) -> list[T]:
        given, own = iter(tensors), iter(scalars)
        return [next(given if x is None else own) for x in self.scalars]
