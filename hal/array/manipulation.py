"""Views, conversions, joining and assignment."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hal.array.operands import checked, converted, result_type, trace
from hal.base import as_array, as_dtype, as_numbers, has_no_dtype, is_float
from hal.base.errors import ArgumentError, DTypeError, ShapeError
from hal.core import Tensor
from hal.core.arithmetic import Axes
from hal.core.views import remembered
from hal.kernels.user import reduced_axes
from hal.ops.elementwise import Cast
from hal.ops.movement import Gather, joined
from hal.symbolic.integers import as_axis
from hal.symbolic.scalar import is_number
from hal.tracer.jit import eager


def astype(x: Tensor, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
    """Integers wrap. A float goes towards zero to the nearest integer that fits, and NaN to 0."""
    dtype = as_dtype(dtype)
    if not copy and checked(x).dtype == dtype:
        return x
    result = _astype(x, dtype)
    return result if result.ndim or x._is_scalar else result[...]  # A view is no scalar.


def reshape(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    return checked(x).reshape(shape)


@remembered
def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return checked(x).with_layout(x.layout.transposed(axes))


def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    return checked(x).broadcast_to(shape)


@remembered
def expand_dims(x: Tensor, /, axis: int = 0) -> Tensor:
    return x[(*[slice(None)] * as_axis(axis, checked(x).ndim + 1), None)]


@remembered
def squeeze(x: Tensor, /, axis: int | Sequence[int]) -> Tensor:
    axes = reduced_axes(axis, checked(x).ndim)
    if any(x.shape[k] != 1 for k in axes):
        raise ShapeError(f"axis={axis} of shape {x.shape} is not of extent 1")
    return x[(*(0 if k in axes else slice(None) for k in range(x.ndim)), ...)]


@remembered
def flip(x: Tensor, /, *, axis: Axes = None) -> Tensor:
    axes = reduced_axes(axis, checked(x).ndim)
    return x[(*(slice(None, None, -1 if k in axes else 1) for k in range(x.ndim)), ...)]


@eager
def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    if not len(arrays):
        raise ArgumentError("there are no tensors to join")
    dtype = result_type(*map(checked, arrays))
    parts = [converted(x.reshape(x.size) if axis is None else x, dtype) for x in arrays]
    whole: Tensor = joined(parts, as_axis(axis or 0, parts[0].ndim), trace().apply)
    return whole.copy() if len(parts) == 1 else whole


@eager
def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    return concat([expand_dims(x, axis) for x in arrays], axis=axis)


@eager
def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """An index out of range raises `BoundsError`, at the latest when the result is read."""
    if axis is None and checked(x).ndim != 1:
        raise ArgumentError(f"take needs an axis for a tensor of rank {x.ndim}")
    is_unsigned, wide = checked(indices).dtype.kind == "u", np.dtype(np.int64)
    signed = converted(indices, wide) if is_unsigned else indices
    taken = trace().apply(Gather(axis=axis or 0), x, signed)
    if indices.size:
        signed, extent = converted(indices, wide), x.shape[axis or 0]
        is_outside = (signed < (0 if is_unsigned else -extent)) | (signed >= extent)
        trace().refuse_if(is_outside.any(), "take got an index that is out of range for its axis")
    return taken


def assign(view: Tensor, value: Any) -> None:
    if not isinstance(value, Tensor) and not is_number(value):
        is_list = has_no_dtype(value)
        array = as_numbers(value, view.dtype, "the values") if is_list else as_array(value)
        value = view.device.tensor(array)
    if isinstance(value, Tensor) and (extra := value.ndim - view.ndim) > 0:
        value = squeeze(value, tuple(range(extra)))  # As NumPy does.
    _assign(view, value)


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
def _astype(x: Tensor, dtype: np.dtype[Any], /) -> Tensor:
    return trace().apply(Cast(to=dtype), checked(x))


@eager
def _assign(view: Tensor, value: Any, /) -> None:
    given = value.dtype if isinstance(value, Tensor) else result_type(view, value)
    if not is_float(view.dtype) and not np.can_cast(given, view.dtype, "same_kind"):
        raise DTypeError(
            f"cannot write {given} to a tensor of {view.dtype}; convert it with astype"
        )
    trace().assign(view, converted(value, view.dtype))
