"""Sorting, and the ONNX operators that select elements by their values."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from hal.base import Array, ShapeError
from hal.core import Case, Kernel, KernelOperator, Layout, Problem, Uniform
from hal.kernels.user import PortableKernel, portable_kernel
from hal.ops.algebra import Expr, concat, where
from hal.ops.checks import body_source, require_dtype, require_shape
from hal.ops.composition import Axis, OnnxNode, rule
from hal.ops.gathers import check_indices, take_along
from hal.ops.scan import CumulativeSum
from hal.ops.scatter import scattered
from hal.symbolic.extent import computed
from hal.symbolic.integers import as_axis


@functools.cache
def _sort() -> PortableKernel:
    names: dict[str, Any] = {"inputs": "x", "outputs": ("out", "work"), "scalars": "descends"}
    body, order = body_source("sort"), body_source("sort_order")
    return portable_kernel("sort", body, index="row", helpers=order, fill=0, **names)


@dataclass(frozen=True, kw_only=True)
class ArgSort(KernelOperator):
    """Where each row's first items lie. It is stable, and NaN is larger than any number."""

    name = "hal_arg_sort"
    count: int
    descends: bool = False

    def infer(self, x: Layout) -> Layout:
        require_shape(self.name, "x", x, "rows, items, keys")
        if not 0 <= self.count <= x.shape[1]:
            raise ShapeError(f"it cannot take {self.count} of {x.shape[1]} elements")
        return Layout.dense((x.shape[0], self.count), np.int64)

    def reference(self, x: Array) -> Array:
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape) * (-1) ** self.descends
        places = np.broadcast_to(np.arange(x.shape[1]), x.shape[:2])
        return np.asarray(np.lexsort([places, *np.moveaxis(ranks, 2, 0)[::-1]])[:, : self.count])

    def build(self, problem: Problem[Any]) -> Kernel:
        rows, length, _ = (x := problem.inputs[0]).shape
        room = computed(min, length, 2 * self.count)
        (work,) = problem.scratch(Layout.dense((rows, 2, room), np.int64))
        arguments = {"x": x, "out": problem.out, "work": work, "descends": self.descends}
        return _sort().build((rows,), arguments)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("the largest", cls(count=6, descends=True), [(3, 41, 1)], dtypes=["float32"])
        yield Case("ties in two keys", cls(count=41), [Uniform((3, 41, 2), 0, 4)], dtypes=["int64"])


def flat_nonzero(mask: Expr) -> Expr:
    """The places of a vector's true elements."""
    if not mask.size:
        return mask.arange(0)
    ranks = mask.astype(np.int64).apply(CumulativeSum(axis=0))
    return places_of(mask, ranks, ranks.full([ranks[-1].known_integer()], 0))


def places_of(mask: Expr, ranks: Expr, blank: Expr) -> Expr:
    """The same, given the mask's running sum, and a vector with an element for each place."""
    return scattered(blank, 0, where(mask, ranks - 1, -1), mask.iota(mask.size), is_distinct=True)


def sorted_places(x: Expr, axis: int, count: int, descends: bool) -> Expr:
    """Where the first `count` elements of each sorted line along an axis lie."""
    *others, length = (lines := x.moveaxis(axis, -1)).shape
    places = lines.reshape(math.prod(others), length, 1).apply(
        ArgSort(count=count, descends=descends)
    )
    return places.reshape(*others, count).moveaxis(-1, axis)


def unraveled(places: Expr, shape: tuple[int, ...]) -> list[Expr]:
    """The coordinates along each axis."""
    coordinates = []
    for extent in shape[::-1]:
        coordinates.append(places % extent)
        places /= extent
    return coordinates[::-1]


@rule("NonZero")
def _nonzero(x: Expr) -> Expr:
    places = flat_nonzero(x.differs(0).reshape(x.size))
    rows = [one[None] for one in unraveled(places, x.shape)]
    return concat(rows, 0) if rows else places[None][:0]


@rule("Compress")
def _compress(x: Expr, condition: Annotated[Expr, "length"], *, axis: int | None = None) -> Expr:
    require_dtype("its condition", condition, kinds="b")
    (x, axis), places = _along(x, axis), flat_nonzero(condition)
    if condition.size > x.shape[axis]:
        check_indices(places, x.shape, axis)
    return x.take(places, axis)


@rule("TopK")
def _top_k(node: OnnxNode, x: Expr, k: int | None, *, axis: Axis = -1) -> tuple[Expr, Expr]:
    """The result is always sorted. Of equals the first is taken, and NaN is the largest."""
    count = node.attributes["k"] if k is None else k
    indices = sorted_places(x, axis, count, bool(node.attributes.get("largest", 1)))
    return take_along(x, indices, axis), indices


@rule("Unique")
def _unique(x: Expr, *, axis: int | None = None, sorted: bool = True) -> tuple[Expr, ...]:
    x, axis = _along(x, axis)
    if not (count := x.shape[axis]):
        return x, *[x.arange(0)] * 3
    items = x.moveaxis(axis, 0).reshape(count, x.size // count)
    ordered = items.take(order := _order(items))
    changes = ordered[1:].differs(ordered[:-1]).max(1, keepdims=False)
    starts = flat_nonzero(is_first := concat([changes.like(True)[None], changes], 0))
    firsts, counts = order.take(starts), concat([starts[1:], starts.like(count)[None]], 0) - starts
    inverse = _placed(is_first.astype(np.int64).apply(CumulativeSum(axis=0)) - 1, order)
    if not sorted:
        met = _order(firsts[:, None])
        inverse = _placed(x.arange(met.size), met).take(inverse)
        firsts, counts = firsts.take(met), counts.take(met)
    return x.take(firsts, axis), firsts, inverse, counts


def _along(x: Expr, axis: int | None) -> tuple[Expr, int]:
    """Without an axis, the tensor is flattened."""
    return (x.reshape(x.size), 0) if axis is None else (x, as_axis(axis, x.ndim))


def _order(items: Expr) -> Expr:
    return items[None].apply(ArgSort(count=items.shape[0]))[0]


def _placed(values: Expr, permutation: Expr) -> Expr:
    return scattered(values, 0, permutation, values, is_distinct=True)
