"""Views, conversions, joining and assignment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hal.array.operands import checked, converted, opened, refuse_outside, result_type, trace
from hal.base import ArgumentError, ShapeError, as_dtype
from hal.core import Tensor
from hal.core.arithmetic import Axes
from hal.core.views import remembered
from hal.kernels.user import reduced_axes
from hal.ops.checks import require_dtype
from hal.ops.elementwise import Cast
from hal.ops.movement import Gather, joined
from hal.plugin.selection import DeviceSpec
from hal.symbolic.integers import as_axis, as_integers
from hal.tracer.jit import eager


def astype(
    x: Tensor, dtype: DTypeLike, /, *, copy: bool = True, device: DeviceSpec = None
) -> Tensor:
    """Integers wrap. A float goes towards zero to the nearest integer that fits, and NaN to 0."""
    x, dtype = x if device is None else checked(x).to(opened(device)), as_dtype(dtype)
    if not copy and checked(x).dtype == dtype:
        return x
    result = _astype(x, dtype)
    return result if result.ndim or x._is_scalar else result[...]  # A view is no scalar.


def reshape(x: Tensor, /, shape: Sequence[int], *, copy: bool | None = None) -> Tensor:
    if copy is False and checked(x).layout.reshaped(as_integers(shape, "an extent")) is None:
        raise ArgumentError(f"shape {shape} takes a copy of this tensor, which copy=False forbids")
    return (checked(x).copy() if copy else checked(x)).reshape(shape)


@remembered
def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return checked(x).with_layout(x.layout.transposed(axes))


def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    return checked(x).broadcast_to(shape)


@remembered
def expand_dims(x: Tensor, /, axis: int = 0) -> Tensor:
    return checked(x).along(as_axis(axis, x.ndim + 1), None)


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
    if checked(x).ndim != 1 and axis is None:
        raise ArgumentError(f"take needs an axis for a tensor of rank {x.ndim}")
    require_dtype("take", checked(indices).layout, kinds="iu")
    extent = x.shape[as_axis(axis or 0, x.ndim)]
    refuse_outside(indices, extent, "take got an index that is out of range for its axis")
    return trace().apply(Gather(axis=axis or 0), x, converted(indices, np.dtype(np.int64)))


@eager
def _astype(x: Tensor, dtype: np.dtype[Any], /) -> Tensor:
    return trace().apply(Cast(to=dtype), checked(x))
