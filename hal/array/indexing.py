"""Assignment, and indexing by masks and by tensors or lists of integers, as NumPy has them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hal.array.creation import asarray
from hal.array.elementwise import where
from hal.array.manipulation import squeeze
from hal.array.operands import checked, converted, refuse_outside, result_type, trace
from hal.array.rearranging import moveaxis
from hal.array.searching import nonzero
from hal.base import (
    BoundsError,
    DTypeError,
    ShapeError,
    as_array,
    as_numbers,
    has_no_dtype,
    is_float,
)
from hal.core import Tensor, broadcast_shapes
from hal.ops.checks import require_dtype
from hal.ops.movement import Gather, Iota
from hal.ops.scatter import scattered
from hal.symbolic.integers import as_axis
from hal.symbolic.scalar import is_number
from hal.tracer.jit import eager


@eager
def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    if checked(indices).ndim != checked(x).ndim:
        raise ShapeError(f"indices of shape {indices.shape} do not fit {x.shape}")
    require_dtype("take_along_axis", indices.layout, kinds="iu")
    index = [trace().apply(Iota(count=n)).reshape(n, *[1] * k) for k, n in enumerate(x.shape[::-1])]
    index[~as_axis(axis, x.ndim)] = indices
    return selected(x, tuple(index[::-1]))


def selected(x: Tensor, index: Any) -> Tensor:
    """`x[index]`, which is a copy."""
    view, indices, first = _located(x, index)
    return _gathered(view, indices, first=first)


def assign_selected(x: Tensor, index: Any, value: Any) -> None:
    """`x[index] = value`. If an element is named twice, the last value stays."""
    if x._is_blank():  # The other elements are copied, and so have to be read.
        assign(x, False)
    is_mask = isinstance(index, Tensor) and index.dtype == bool and index.shape == x.shape
    if is_mask and is_number(value):  # The host then need not wait for a count.
        x[...] = where(index, _filled((), x, value), x)
        return
    view, indices, first = _located(x, index)
    chosen = broadcast_shapes(*(one.shape for one in indices))
    shape = (*view.shape[:first], *chosen, *view.shape[first + len(indices) :])
    _scatter(view, indices, _filled(shape, x, value), first=first)


def assign(view: Tensor, value: Any) -> None:
    if not isinstance(value, Tensor) and not is_number(value):
        is_list = has_no_dtype(value)
        array = as_numbers(value, view.dtype, "the values") if is_list else as_array(value)
        value = view.device.tensor(array)
    if isinstance(value, Tensor) and (extra := value.ndim - view.ndim) > 0:
        value = squeeze(value, tuple(range(extra)))  # As NumPy does.
    _assign(view, value)


@eager
def copied(x: Tensor, /, *, order: Sequence[int] | None) -> Tensor:
    _assign(result := x.device.empty(x.shape, x.dtype, order=order), x)
    return result


@eager
def update(x: Tensor, function: Callable[..., Tensor], other: Any, /) -> None:
    """Store `function(x, other)` in `x`, as `x += other` does."""
    result = function(x, other)
    if result.shape != x.shape:
        raise ShapeError(f"a result of shape {result.shape} cannot replace one of {x.shape}")
    if result.dtype.kind in "iu" and result.dtype != x.dtype:
        raise DTypeError(f"a result of {result.dtype} cannot replace one of {x.dtype}; use astype")
    _assign(x, result)


@eager
def _assign(view: Tensor, value: Any, /) -> None:
    given = value.dtype if isinstance(value, Tensor) else result_type(view, value)
    if not is_float(view.dtype) and not np.can_cast(given, view.dtype, "same_kind"):
        raise DTypeError(
            f"cannot write {given} to a tensor of {view.dtype}; convert it with astype"
        )
    trace().assign(view, converted(value, view.dtype))


def _filled(shape: Sequence[int], like: Tensor, value: Any) -> Tensor:
    assign(filled := like.device.empty(shape, like.dtype), value)
    return filled


def _located(x: Tensor, index: Any) -> tuple[Tensor, list[Tensor], int]:
    """A view by the slices, the indices of its neighbouring axes, and the first of those axes."""
    basic: list[Any] = []
    given: dict[int, Tensor] = {}  # By their places in `basic`.
    masks: dict[int, int] = {}
    for part in index if isinstance(index, tuple) else (index,):
        if part is None or part is ... or isinstance(part, slice):
            basic.append(part)
        elif (tensor := _as_index(part, x)).dtype != bool:
            given[len(basic)] = tensor
            basic.append(slice(None))
        else:  # A mask without axes selects from a new one.
            mask = tensor if tensor.ndim else tensor[None]
            masks.update(enumerate(mask.shape, len(basic)))
            given.update(enumerate(nonzero(mask), len(basic)))
            basic += [slice(None)] * tensor.ndim or [None]
    view = x[tuple(basic)]
    ellipsis = basic.index(...) if ... in basic else len(basic)
    axes = {k: k if k < ellipsis else k + view.ndim - len(basic) for k in given}
    if any(view.shape[axes[k]] != extent for k, extent in masks.items()):
        raise BoundsError(f"a mask with the extents {[*masks.values()]} does not fit {x.shape}")
    first = axes[min(given)] if max(given) - min(given) < len(given) else 0
    moved = moveaxis(view, [*axes.values()], range(first, first + len(axes)))
    return moved, [*given.values()], first


def _as_index(part: Any, x: Tensor) -> Tensor:
    is_empty_list = isinstance(part, Sequence) and not as_array(part).size
    tensor = asarray(part, dtype=np.int64 if is_empty_list else None, device=x.device)
    if tensor.dtype.kind not in "iub":
        raise BoundsError(f"an index has integers or bools, not {tensor.dtype}")
    return tensor


def _merged(view: Tensor, indices: Sequence[Tensor], first: int) -> tuple[Tensor, Tensor]:
    """The view with its indexed axes as one, and the indices along that."""
    extents, flat = view.shape[first : (end := first + len(indices))], asarray(0)
    for one, extent in zip(indices, extents, strict=True):
        refuse_outside(one, extent, "an index is out of range for its axis")
        signed = converted(one, flat.dtype)
        flat = flat * extent + where(signed < 0, signed + extent, signed)
    return view.reshape((*view.shape[:first], math.prod(extents), *view.shape[end:])), flat


@eager
def _gathered(view: Tensor, indices: Sequence[Tensor], /, *, first: int) -> Tensor:
    return trace().apply(Gather(axis=first), *_merged(view, indices, first))


@eager
def _scatter(view: Tensor, indices: Sequence[Tensor], values: Tensor, /, *, first: int) -> None:
    merged, flat = _merged(view, indices, first)
    values = values.reshape((*merged.shape[:first], flat.size, *merged.shape[first + 1 :]))
    flat = flat.reshape(flat.size, *[1] * (merged.ndim - 1 - first))
    updated = trace().compose(lambda x, *rest: scattered(x, first, *rest), merged, flat, values)
    view[...] = updated.reshape(view.shape)
