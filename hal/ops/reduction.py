"""Reductions over any set of axes, which stay in the result with an extent of 1."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hal.base import Array, DType, ShapeError, limits
from hal.core import Body, Case, Kernel, Layout, Operator, Rounding, Uniform
from hal.core.problem import KernelOperator, Problem
from hal.kernels.user import PortableKernel, reduction_kernel
from hal.ops.checks import require_dtype
from hal.ops.elementwise import Copy
from hal.symbolic.integers import as_axis, as_integers


@dataclass(frozen=True, kw_only=True)
class Reduction(Operator):
    combine: ClassVar[str] = "a + b"
    """A C expression that merges two partial results."""
    ufunc: ClassVar[np.ufunc] = np.add
    """The same in NumPy."""
    kinds: ClassVar[str] = "fiu"
    axes: tuple[int, ...]

    def reduced(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted({as_axis(axis, rank) for axis in as_integers(self.axes, "axes")}))

    def length(self, x: Array) -> int:
        return math.prod(x.shape[axis] for axis in self.reduced(x.ndim))

    def identity(self, x: Layout | Array) -> float:
        if self.ufunc in (np.maximum, np.minimum):
            return limits(x.dtype)[self.ufunc is np.minimum]
        return int(self.ufunc.identity)

    @property
    def traits(self) -> dict[str, bool]:
        """Whether the reduction adds, and so rounds; and whether it then divides by the length."""
        return {"is_sum": self.combine == "a + b", "is_mean": isinstance(self, ReduceMean)}

    def infer(self, x: Layout) -> Layout:
        require_dtype(self.name, x, kinds=self.kinds)
        axes = self.reduced(x.ndim)
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        return Layout.dense(shape, x.dtype, x.order)

    def reference(self, x: Array) -> Array:
        axes, first = self.reduced(x.ndim), self.identity(x)
        return np.asarray(self.ufunc.reduce(x, axes, x.dtype, keepdims=True, initial=first))

    def portable(self, x: Layout) -> Body | None:
        """Only where nothing is combined. Every device that compiles has the kernel of rows.h."""
        if x.size:
            return Copy().portable(x) if x.size == self.infer(x).size else None
        nothing = x.dtype.type(np.nan if self.traits["is_mean"] else self.identity(x))
        return Body(source="out = nothing;", index=(), inputs=("x",), scalars={"nothing": nothing})

    def tolerance(self, rounding: Rounding, x: Array) -> Array:
        return rounding.summed(self.reference(np.abs(x)), self.length(x) + 1)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        outer = cls(axes=(0, -1))
        yield Case("two axes", outer, [(3, 23, 5)])
        yield Case("an empty axis", outer, [(0, 3, 5)])
        yield Case("an image's pixels", cls(axes=(2, 3)), [(2, 19, 9, 11)], dtypes=["float32"])
        long = [Uniform((2, 3, 2053), 0.5, 1)]
        yield Case("a long axis, accumulated in float32", outer, long, dtypes=["float16"])


class ReduceSum(Reduction):
    name = "reduce_sum"


class ReduceMean(Reduction):
    name, kinds = "reduce_mean", "f"

    def reference(self, x: Array) -> Array:
        return np.asarray(super().reference(x) / self.length(x))


class ReduceMax(Reduction):
    name, kinds, is_exact = "reduce_max", "fiub", True
    # A NaN is subtracted, since a second choice would keep compilers from their `max` instruction.
    combine, ufunc = "(b > a ? b : a) - (b != b ? b : 0)", np.maximum


class ReduceMin(Reduction):
    name, kinds, is_exact = "reduce_min", "fiub", True
    combine, ufunc = "(b < a ? b : a) - (b != b ? b : 0)", np.minimum


class ReduceProd(Reduction):
    name, combine, ufunc = "hal_reduce_prod", "a * b", np.multiply

    def tolerance(self, rounding: Rounding, x: Array) -> Array:
        return rounding.computed(rounding.exact, self.length(x))

    @classmethod
    def cases(cls) -> Iterator[Case]:
        for name, shape in [("two axes", (3, 23, 5)), ("an empty axis", (0, 3, 5))]:
            yield Case(name, cls(axes=(0, -1)), [shape], dtypes=["float32"])


COMBINING = (ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd)
"""The reductions that only combine their elements, and so can be fused and split."""


@functools.cache
def _search(operator: "ArgMax", rank: int, dtype: DType, is_long: bool) -> PortableKernel:
    """Of equal elements, the least `place` wins. A NaN is an infinity whose place is negative."""
    index, places = [f"i{k}" for k in range(rank)], np.iinfo(np.int64 if is_long else np.int32)
    beats, worst = "<" if operator.is_min else ">", limits(dtype)[operator.is_min]
    nothing: dict[str, Any] = {"best": dtype.type(worst), "place": places.dtype.type(places.max)}
    turned = f"{places.max} - " * operator.prefers_last
    return reduction_kernel(
        "arg_max",
        f"""
        best = x({", ".join(index)}), place = {turned}{index[operator.axis]};
        if (best != best) best = {"-" * operator.is_min}INFINITY, place |= ~{places.max};""",
        combine=f"""
        const bool loses = (b.best {beats} a.best) | ((b.best == a.best) & (b.place < a.place));
        a.place = loses ? b.place : a.place, a.best = loses ? b.best : a.best;""",
        identity=nothing,
        finish=f"out = {turned}(place & {places.max});",
        index=index,
        inputs="x",
        outputs="out",
    )


@dataclass(frozen=True, kw_only=True)
class ArgMax(KernelOperator):
    """Where the largest element along an axis lies, or with `is_min` the least. NaN beats both."""

    name = "arg_max"
    axis: int
    prefers_last: bool = False
    is_min: bool = False

    def infer(self, x: Layout) -> Layout:
        require_dtype(self.name, x, kinds="fiu")
        if not x.shape[axis := as_axis(self.axis, x.ndim)]:
            raise ShapeError(f"axis {axis} of {x.shape} is empty, and has no largest element")
        return Layout.dense((*x.shape[:axis], 1, *x.shape[axis + 1 :]), np.int64, x.order)

    def reference(self, x: Array) -> Array:
        find = np.argmin if self.is_min else np.argmax
        if not self.prefers_last:
            return np.asarray(find(x, self.axis, keepdims=True))
        from_the_end = find(np.flip(x, self.axis), self.axis, keepdims=True)
        return np.asarray(x.shape[self.axis] - 1 - from_the_end)

    def build(self, problem: Problem[Any]) -> Kernel:
        (x,) = problem.inputs
        search = _search(self, x.ndim, x.dtype, x.shape[self.axis] >= 2**31)
        return search.build(None, {"x": x, "out": problem.out, "axis": self.axis}, problem.scratch)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("plain", cls(axis=1), [(3, 23, 5)])
        yield Case("the least", cls(axis=-1, is_min=True), [(3, 23)], dtypes=["float32", "uint8"])
        long = [Uniform((2, 9001), 0, 900)]
        yield Case("ties among the parts of a long line", cls(axis=1), long, dtypes=["int32"])
        for name, prefers_last in [("ties", False), ("ties, the last preferred", True)]:
            few_values = [Uniform((3, 23, 5), 0, 4)]
            yield Case(name, cls(axis=1, prefers_last=prefers_last), few_values, dtypes=["int32"])
