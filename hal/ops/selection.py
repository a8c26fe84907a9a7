"""The ONNX operators that select elements by their values."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import numpy as np

from hal.base import Array
from hal.core import Case, Kernel, KernelOperator, Layout, Problem, Tensor
from hal.kernels.user import PortableKernel, portable_kernel
from hal.ops.algebra import Expr, concat
from hal.ops.checks import require_dtype
from hal.ops.composition import Axis, OnnxNode, rule
from hal.ops.gathers import check_indices, take_along
from hal.ops.movement import Pad
from hal.ops.scan import CumulativeSum
from hal.ops.scatter import scattered
from hal.ops.sorting import Sort, sorted_along
from hal.symbolic.expression import is_concrete
from hal.symbolic.integers import as_axis

T = TypeVar("T", Expr, Tensor)
_PART = 128  # The elements of a mask whose places one thread lists.
_GROUP = 32  # The neighbours that TopK first compares by their maximum.


@functools.cache
def _list_places() -> PortableKernel:
    """Each place is stored, and stays only if its element is true. So nothing branches."""
    body = f"""
        hal_int64 k = totals(part - 1);
        for (hal_int64 i = part * {_PART}; k < totals(part); k += mask(i), ++i) out(k) = i;"""
    return portable_kernel("places", body, index="part", inputs=("mask", "totals"), fill=0)


@dataclass(frozen=True, kw_only=True)
class TruePlaces(KernelOperator):
    """Where the `count` true elements of a vector lie, given its `running_totals`."""

    name = "hal_true_places"
    count: int

    def infer(self, mask: Layout, totals: Layout) -> Layout:
        return Layout.dense([self.count], np.int64)

    def reference(self, mask: Array, totals: Array) -> Array:
        return np.flatnonzero(mask)

    def build(self, problem: Problem[Any]) -> Kernel:
        mask, totals = problem.inputs
        arguments = {"mask": mask, "totals": totals, "out": problem.out}
        return _list_places().build(totals.shape, arguments)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        inputs = np.arange(300) % 3 == 1, np.array([43, 85, 100])
        yield Case("plain", cls(count=100), inputs, dtypes=["bool"])


def running_totals(mask: Expr) -> Expr:
    """How many elements of a vector are true, up to the end of each of its parts."""
    parts = mask.size // _PART + 1
    padded = mask.apply(Pad(padding=((0, parts * _PART - mask.size),)), False)
    counts = padded.reshape(parts, _PART).astype(np.int32).sum(1, keepdims=False)
    return counts.astype(np.int64).apply(CumulativeSum(axis=0))


def flat_nonzero(mask: Expr) -> Expr:
    """The places of a vector's true elements."""
    totals = running_totals(mask)
    return mask.apply(TruePlaces(count=totals[-1].known_integer()), totals)


def unraveled(places: T, shape: tuple[int, ...]) -> list[T]:
    """The coordinates along each axis, for expressions or for tensors."""
    coordinates = [places] if shape else []
    for extent in shape[:0:-1]:
        outer = coordinates[0] // extent
        coordinates[:1] = outer, coordinates[0] - outer * extent
    return coordinates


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
    is_largest = bool(node.attributes.get("largest", 1))
    # With symbolic sizes, `hal compile` could not prove that the groups lie inside the line.
    if (
        is_largest
        and is_concrete((count, x.shape[axis]))
        and 0 < 4 * _GROUP * count <= x.shape[axis]
    ):
        indices = _largest_few(x.moveaxis(axis, -1), count).moveaxis(-1, axis)
    else:
        indices = sorted_along(x, axis, count, descends=is_largest)
    return take_along(x, indices, axis), indices


def _largest_few(x: Expr, count: int) -> Expr:
    """The indices of the `count` largest values along the last axis, without sorting it all.

    The axis is cut into groups of `_GROUP` neighbours. Only the `count` groups with the largest
    maxima, and the values left over after the last group, can hold the answer.
    """
    (*lines, length), last = x.shape, x.ndim - 1
    grouped = length // _GROUP * _GROUP
    maxima = x[..., :grouped].reshape(*lines, length // _GROUP, _GROUP).max(-1, keepdims=False)
    best_groups = sorted_along(maxima, -1, count, descends=True)
    groups = sorted_along(best_groups, -1, count, gives_places=False)
    inside = (groups[..., None] * _GROUP + x.arange(_GROUP)).reshape(*lines, count * _GROUP)
    behind = x.iota(length - grouped, start=grouped).broadcast_to([*lines, length - grouped])
    places = concat([inside, behind], -1)
    candidates = take_along(x, places, last)
    return take_along(places, sorted_along(candidates, -1, count, descends=True), last)


@rule("Unique")
def _unique(x: Expr, *, axis: int | None = None, sorted: bool = True) -> tuple[Expr, ...]:
    x, axis = _along(x, axis)
    if not (count := x.shape[axis]):
        return x, *[x.arange(0)] * 3
    items = x.moveaxis(axis, 0).reshape(count, x.size // count)
    ordered = items.take(order := _order(items))
    changes = ordered[1:].differs(ordered[:-1]).max(1, keepdims=False)
    starts = flat_nonzero(is_first := concat([changes.like(True)[None], changes], 0))
    firsts, counts, inverse = order.take(starts), run_lengths(starts, count), ranks(is_first, order)
    if not sorted:
        met = _order(firsts[:, None])
        inverse = _placed(x.arange(met.size), met).take(inverse)
        firsts, counts = firsts.take(met), counts.take(met)
    return x.take(firsts, axis), firsts, inverse, counts


def _along(x: Expr, axis: int | None) -> tuple[Expr, int]:
    """Without an axis, the tensor is flattened."""
    return (x.reshape(x.size), 0) if axis is None else (x, as_axis(axis, x.ndim))


def _order(items: Expr) -> Expr:
    return items[None].apply(Sort(count=items.shape[0]))[0]


def run_lengths(starts: Expr, end: int) -> Expr:
    return concat([starts[1:], starts.full([min(starts.size, 1)], end)], 0) - starts


def ranks(is_first: Expr, order: Expr) -> Expr:
    """The number of each item's run, given where runs begin once the items are in `order`."""
    return _placed(is_first.astype(np.int64).apply(CumulativeSum(axis=0)) - 1, order)


def _placed(values: Expr, permutation: Expr) -> Expr:
    """The vector that has `values[i]` at index `permutation[i]`."""
    return scattered(values, 0, permutation, values, is_distinct=True)
