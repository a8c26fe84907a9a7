"""Reductions over any set of axes, which stay in the result with an extent of 1."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hal.core.case import Case, Uniform
from hal.core.dtypes import Array, limits
from hal.core.integers import as_axis, as_integers
from hal.core.layout import Layout
from hal.core.onnx_rule import OnnxNode, OnnxRule, onnx_rule
from hal.core.operator import Body, Operator
from hal.core.rounding import Rounding
from hal.core.symbol import Symbol
from hal.ops.rules import body_source, require_dtype


@dataclass(frozen=True, kw_only=True)
class _Reduction(Operator):
    combine: ClassVar[str] = "a + b"
    """A C expression that merges two partial results."""
    kinds: ClassVar[str] = "fiu"
    axes: tuple[int, ...]

    def reduced(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted({as_axis(axis, rank) for axis in as_integers(self.axes, "axes")}))

    def identity(self, x: Layout) -> float:
        return 0

    def infer(self, x: Layout) -> Layout:
        require_dtype(self.name, x, kinds=self.kinds)
        axes = self.reduced(x.ndim)
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        return Layout.dense(shape, x.dtype, x.order)

    def portable(self, x: Layout) -> Body:
        axes = self.reduced(x.ndim)
        if not axes:
            return Body(source="out = x;", inputs=("x",))
        return Body(
            source=f"#define COMBINE(a, b) ({self.combine})\n{body_source('reduce')}",
            index=(),
            inputs=("x",),
            scalars={"identity": x.dtype.type(self.identity(x))},
            constants={
                "axes": axes,
                "count": len(axes),
                "is_sum": self.combine == _Reduction.combine,
                "is_mean": isinstance(self, ReduceMean),
            },
        )

    def tolerance(self, rounding: Rounding, x: Array) -> Array:
        length = math.prod(x.shape[axis] for axis in self.reduced(x.ndim))
        return rounding.summed(self.reference(np.abs(x)), length + 1)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        outer = cls(axes=(0, -1))
        yield Case("two axes", outer, [(3, 23, 5)])
        yield Case("an empty axis", outer, [(0, 3, 5)])
        long = [Uniform((2, 3, 2053), 0.5, 1)]
        yield Case("a long axis, accumulated in float32", outer, long, dtypes=["float16"])

    @classmethod
    def standing_for(cls, op_type: str) -> OnnxRule:
        def lower(node: OnnxNode) -> Symbol:
            x, axes = node.input(0), node.integers("axes", 1)
            if not axes and node.attributes.get("noop_with_empty_axes"):
                return x
            operator = cls(axes=axes or tuple(range(x.ndim)))
            y, reduced = node.apply(operator, x), operator.reduced(x.ndim)
            if node.attributes.get("keepdims", 1):
                return y
            return y[tuple(0 if axis in reduced else slice(None) for axis in range(x.ndim))]

        return OnnxRule(op_type, lower)


class ReduceSum(_Reduction):
    name = "reduce_sum"

    def reference(self, x: Array) -> Array:
        return np.asarray(x.sum(self.reduced(x.ndim), x.dtype, keepdims=True))


class ReduceMean(_Reduction):
    name, kinds = "reduce_mean", "f"

    def reference(self, x: Array) -> Array:
        axes = self.reduced(x.ndim)
        return np.asarray(x.sum(axes, keepdims=True) / math.prod(x.shape[axis] for axis in axes))


class ReduceMax(_Reduction):
    name, kinds, combine = "reduce_max", "fiub", "b > a || b != b ? b : a"
    is_exact = True

    def identity(self, x: Layout) -> float:
        return limits(x.dtype)[0]

    def reference(self, x: Array) -> Array:
        return np.asarray(x.max(self.reduced(x.ndim), keepdims=True, initial=limits(x.dtype)[0]))


_reduce_sum = ReduceSum.standing_for("ReduceSum")
_reduce_mean = ReduceMean.standing_for("ReduceMean")
_reduce_max = ReduceMax.standing_for("ReduceMax")


@onnx_rule("GlobalAveragePool")
def _global_average_pool(node: OnnxNode) -> Symbol:
    x = node.input(0)
    return node.apply(ReduceMean(axes=tuple(range(2, x.ndim))), x)
