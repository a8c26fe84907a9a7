"""Composing operators in NumPy's notation. Each operation adds its steps to a graph."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import mul
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from hal.base import HALVES, DType, ModelError, ShapeError
from hal.core import FilterGeometry, Operator
from hal.core.layout import Index, Layout, Strided
from hal.graph.onnx_rule import Tracer
from hal.graph.symbol import Symbol, integers_in, shape_tensor
from hal.ops.elementwise import Cast
from hal.ops.functions import elementwise
from hal.ops.linear import Matmul
from hal.ops.movement import Gather, Iota, Pad, Sides, joined, kept
from hal.ops.reduction import ReduceMax, ReduceMean, ReduceMin, ReduceSum, Reduction
from hal.symbolic.extent import Extent
from hal.symbolic.integers import as_axis

Operand: TypeAlias = "Expr | float"
"""A number takes the dtype of the tensor beside it, and may be a symbolic extent."""


def _binary(function: str) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: self.call(function, other)


def _reflected(function: str) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: self.like(other).call(function, self)


def _unary(function: str) -> Callable[[Expr], Expr]:
    return lambda self: self.call(function)


def _reducing(operator: type[Reduction]) -> Callable[..., Expr]:
    def method(self: Expr, *axes: int, keepdims: bool = True) -> Expr:
        reduced = operator(axes=axes).reduced(self.ndim)
        y = self.apply(operator(axes=reduced))
        return y if keepdims else y.without(*reduced)

    return method


class Expr(Strided):
    """A symbol, with the graph that arithmetic on it adds steps to."""

    def __init__(self, graph: Tracer, symbol: Symbol) -> None:
        self.graph, self.symbol, self.layout = graph, symbol, symbol.layout

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __mod__, __pow__ = _binary("floor_divide"), _binary("mod"), _binary("pow")
    __lt__, __gt__ = _binary("less"), _reflected("less")
    __le__, __ge__ = _binary("less_equal"), _reflected("less_equal")
    __and__, __or__, __xor__ = _binary("bitwise_and"), _binary("bitwise_or"), _binary("bitwise_xor")
    __rshift__, __neg__, __abs__ = _binary("right_shift"), _unary("negative"), _unary("abs")
    equals, differs = _binary("equal"), _binary("not_equal")
    maximum, minimum = _binary("maximum"), _binary("minimum")
    exp, log, sqrt, floor = _unary("exp"), _unary("log"), _unary("sqrt"), _unary("floor")
    sum, mean = _reducing(ReduceSum), _reducing(ReduceMean)
    max, min = _reducing(ReduceMax), _reducing(ReduceMin)

    def __matmul__(self, other: Expr) -> Expr:
        return self.apply(Matmul(), other)

    def __getitem__(self, index: Index) -> Expr:
        return Expr(self.graph, self.symbol[index])

    def with_layout(self, layout: Layout) -> Expr:
        return Expr(self.graph, self.symbol.with_layout(layout))

    def apply(self, operator: Operator, *others: Operand) -> Expr:
        return self.apply_all(operator, *others)[0]

    def apply_all(self, operator: Operator, *others: Operand) -> list[Expr]:
        inputs = [x.symbol for x in (self, *map(self.like, others))]
        return [Expr(self.graph, y) for y in self.graph.apply(operator, *inputs)]

    def call(self, function: str, *others: Operand, **options: float) -> Expr:
        """An elementwise operator, by its name."""
        return self.apply(elementwise(function, **options), *others)

    def like(self, value: Operand, dtype: DTypeLike | None = None) -> Expr:
        """A number as a tensor, by default of this one's dtype."""
        if isinstance(value, Expr):
            return value
        dtype = np.dtype(dtype or self.dtype)
        if isinstance(value, Extent):
            return Expr(self.graph, shape_tensor((), dtype, [value]))
        return Expr(self.graph, _number(value, dtype, math.copysign(1, value)))

    def full(self, shape: Sequence[int], value: float, dtype: DTypeLike | None = None) -> Expr:
        return self.like(value, dtype).broadcast_to(shape)

    def constant(self, value: ArrayLike) -> Expr:
        return Expr(self.graph, Symbol.constant(value))

    def iota(self, count: int, **options: int) -> Expr:
        """The numbers of an `Iota`, in this tensor's graph."""
        return Expr(self.graph, *self.graph.apply(Iota(count=count, **options)))

    def arange(self, count: int, after: int = 0, dtype: DTypeLike = np.int64) -> Expr:
        """The numbers below `count`, followed by `after` axes of extent 1."""
        self.graph.reserve(2 * count)
        return self.iota(count).astype(dtype)[(..., *[None] * after)]

    def astype(self, dtype: DTypeLike) -> Expr:
        return self if self.dtype == dtype else self.apply(Cast(to=dtype))

    @property
    def wide(self) -> Expr:
        """float16 as float32, for a formula whose intermediate results would overflow or drift."""
        return self.astype(np.float32) if self.dtype in HALVES else self

    def known_integer(self) -> int:
        """The tensor's one element, which decides a shape and may be symbolic."""
        if self.size != 1 or self.dtype.kind != "i":
            raise ModelError(f"it needs one integer, but is given {self.dtype} {self.shape}")
        return (integers_in(self.graph.on_host(self.reshape().symbol)) or ())[0]

    def reshape(self, *shape: int) -> Expr:
        return Expr(self.graph, self.graph.reshape(self.symbol, shape))

    def around(self, axis: int) -> Expr:
        """The tensor with three axes: all before `axis`, `axis` itself, and all after."""
        before, after = self.shape[:axis], self.shape[axis + 1 :]
        return self.reshape(math.prod(before), self.shape[axis], math.prod(after))

    def without(self, *axes: int) -> Expr:
        """The tensor without some axes of extent 1, which are counted from the front."""
        return self[tuple(0 if axis in axes else slice(None) for axis in range(self.ndim))]

    def moveaxis(self, source: int, destination: int) -> Expr:
        order = list(range(self.ndim))
        order.insert(as_axis(destination, self.ndim), order.pop(as_axis(source, self.ndim)))
        return self.transpose(order)

    @property
    def mT(self) -> Expr:  # noqa: N802
        return self.moveaxis(-1, -2)

    def split(self, *extents: int, axis: int = -1) -> list[Expr]:
        edges = itertools.pairwise(itertools.accumulate(extents, initial=0))
        return [self.along(as_axis(axis, self.ndim), slice(*part)) for part in edges]

    def take(self, indices: Expr, axis: int = 0) -> Expr:
        """An index out of range reads 0."""
        return self.apply(Gather(axis=as_axis(axis, self.ndim)), indices)

    def padded(self, sides: Sides, fill: Operand = 0) -> Expr:
        """A negative amount crops. The result is a view if nothing is added."""
        operator = Pad(padding=tuple(sides))
        if any(amount > 0 for amount in itertools.chain(*sides)):
            return self.apply(operator, fill)
        operator.infer(self.layout, self.like(fill).layout)
        return self[kept(self.shape, sides)]

    def resized(self, axis: int, extent: int, fill: float = 0) -> Expr:
        """The tensor with one axis cut or padded at its end."""
        axis = as_axis(axis, self.ndim)
        sides = [(0, extent - n if k == axis else 0) for k, n in enumerate(self.shape)]
        return self.padded(sides, fill)

    def windows(self, geometry: FilterGeometry, fill: float = 0) -> Expr:
        """What a filter covers along the last axes: (..., *positions, *size)."""
        lead = self.ndim - len(geometry.size)
        shape = (*self.shape[:lead], *geometry.output_size(self.shape[lead:]), *geometry.size)
        x = self.padded([*[(0, 0)] * lead, *geometry.padding], fill)
        outer, inner = x.layout.element_strides[:lead], x.layout.element_strides[lead:]
        strides = (*outer, *map(mul, inner, geometry.stride), *map(mul, inner, geometry.dilation))
        return x.with_layout(replace(x.layout, shape=shape, element_strides=strides))

    def softmax(self, *axes: int) -> Expr:
        powers = (self - self.max(*axes)).exp()
        return powers / powers.sum(*axes)


@functools.lru_cache(maxsize=256, typed=True)
def _number(value: float, dtype: DType, sign: float) -> Symbol:
    """One symbol each time, so that a rule that is followed again folds to the same constants.

    `sign` tells the cache -0.0 from 0.0.
    """
    with np.errstate(over="ignore"):
        return Symbol.constant(np.array(value).astype(dtype))


def where(condition: Expr, x: Operand, y: Operand) -> Expr:
    typed = x if isinstance(x, Expr) else y
    assert isinstance(typed, Expr)
    return condition.call("where", typed.like(x), typed.like(y))


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    return joined(parts, as_axis(axis, parts[0].ndim), lambda op, x, *rest: x.apply(op, *rest))


def diagonals(x: Expr) -> Expr:
    """The diagonal that each element of a matrix lies on. Those above the main one are positive."""
    if x.ndim < 2:
        raise ShapeError(f"shape {x.shape} has no rows and columns")
    return x.arange(x.shape[-1]) - x.arange(x.shape[-2], 1)


def total(terms: Iterable[Expr | None]) -> Expr:
    """The sum of the terms that are not None."""
    return functools.reduce(Expr.__add__, [x for x in terms if x is not None])
