"""The functions that are a few views, copies and joins."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hal.array.creation import arange
from hal.array.elementwise import where
from hal.array.manipulation import concat, permute_dims
from hal.array.operands import checked, trace
from hal.array.reductions import cumulative_sum
from hal.array.searching import searchsorted
from hal.base import ArgumentError, ShapeError
from hal.core import Tensor, broadcast_shapes
from hal.ops.algebra import diagonals
from hal.symbolic.integers import as_axis, as_integer, as_integers
from hal.tracer.jit import eager


def broadcast_arrays(*arrays: Tensor) -> list[Tensor]:
    shape = broadcast_shapes(*(checked(x).shape for x in arrays))
    return [x.broadcast_to(shape) for x in arrays]


def matrix_transpose(x: Tensor, /) -> Tensor:
    return checked(x).mT


def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    moved, places = (
        [as_axis(k, x.ndim) for k in as_integers(ks, "axes")] for ks in (source, destination)
    )
    if not len(moved) == len({*moved}) == len(places) == len({*places}):
        raise ArgumentError(f"the axes {source} cannot go to the places {destination}")
    placed = dict(zip(places, moved, strict=True))
    rest = (axis for axis in range(x.ndim) if axis not in moved)
    return permute_dims(x, [placed[k] if k in placed else next(rest) for k in range(x.ndim)])


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    parts = moveaxis(checked(x), axis, 0)
    return tuple(parts[k, ...] for k in range(len(parts)))


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> list[Tensor]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f'indexing is "xy" or "ij", not {indexing!r}')
    axes = list(range(count := len(arrays)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    lines = (
        checked(x).reshape(x.size, *[1] * (count - 1 - k))
        for x, k in zip(arrays, axes, strict=True)
    )
    return [x.copy() for x in broadcast_arrays(*lines)]


def tile(x: Tensor, repetitions: Sequence[int], /) -> Tensor:
    counts = as_integers(repetitions, "repetitions", minimum=0)
    x = checked(x)[(*[None] * (len(counts) - x.ndim), ...)]
    pairs = list(zip((*[1] * (x.ndim - len(counts)), *counts), x.shape, strict=True))
    repeated = x[(*(None, slice(None)) * x.ndim, ...)].broadcast_to([*itertools.chain(*pairs)])
    return repeated.copy().reshape([*map(math.prod, pairs)])


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """With a tensor of `repeats`, the host waits for their total."""
    x, axis = (checked(x).reshape(x.size), 0) if axis is None else (x, as_axis(axis, x.ndim))
    if not isinstance(repeats, Tensor):
        counts = [as_integer(repeats, "repeats") if k == axis + 1 else 1 for k in range(x.ndim + 1)]
        shape = (*x.shape[:axis], x.shape[axis] * counts[axis + 1], *x.shape[axis + 1 :])
        return tile(x.along(axis + 1, None), counts).reshape(shape)
    if repeats.dtype.kind not in "iu" or (repeats < 0).any():
        raise ArgumentError("repeats must be integers, and none may be negative")
    ends = cumulative_sum(repeats.broadcast_to([x.shape[axis]]), dtype=np.int64)
    places = arange(int(ends[-1]) if ends.size else 0, device=x.device)
    return x.along(axis, searchsorted(ends, places, side="right"))


def roll(
    x: Tensor, /, shift: int | Sequence[int], *, axis: int | Sequence[int] | None = None
) -> Tensor:
    if axis is None:
        return roll(checked(x).reshape(x.size), shift, axis=0).reshape(x.shape)
    axes, shifts = as_integers(axis, "axis"), as_integers(shift, "shift")
    if len(shifts) not in (1, len(axes)):
        raise ArgumentError(f"shift={shift} does not fit axis={axis}")
    for own, amount in zip(axes, itertools.cycle(shifts)):
        cut = -amount % (checked(x).shape[own := as_axis(own, x.ndim)] or 1)
        x = concat([x.along(own, slice(cut, None)), x.along(own, slice(cut))], axis=own)
    return x if axes else x.copy()


def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    parts, axis = [one for one in (prepend, x, append) if one is not None], as_axis(axis, x.ndim)
    x = concat(parts, axis=axis) if parts[1:] or not n else checked(x)
    for _ in range(as_integer(n, "n", minimum=0)):
        later, earlier = x.along(axis, slice(1, None)), x.along(axis, slice(-1))
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@eager
def _triangle(x: Tensor, k: int, /, *, is_upper: bool) -> Tensor:
    diagonal = trace().compose(diagonals, x)
    return where(diagonal >= k if is_upper else diagonal <= k, x, False)


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    return _triangle(checked(x), as_integer(k, "k"), is_upper=False)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    return _triangle(checked(x), as_integer(k, "k"), is_upper=True)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | Sequence[Sequence[int]] = 2) -> Tensor:
    if not isinstance(axes, Sequence):
        axes = range(-as_integer(axes, "axes", minimum=0), 0), range(axes)
    count = len(as_integers(axes[0], "axes"))
    left, right = moveaxis(x1, axes[0], range(-count, 0)), moveaxis(x2, axes[1], range(count))
    rows, summed, columns = left.shape[: x1.ndim - count], right.shape[:count], right.shape[count:]
    if left.shape[len(rows) :] != summed:
        raise ShapeError(f"the axes {axes} of shapes {x1.shape} and {x2.shape} differ in extent")
    m, k, n = map(math.prod, (rows, summed, columns))
    return (left.reshape(m, k) @ right.reshape(k, n)).reshape((*rows, *columns))
