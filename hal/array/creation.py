"""New tensors. Floats are float32 by default, and `device` is what `hal.device` takes."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hal.array.manipulation import astype
from hal.array.operands import checked, diagonals, iota, opened, result_type
from hal.base import ArgumentError, DType, DTypeError, as_numbers, has_no_dtype
from hal.base.dtypes import as_array, as_dtype, is_float
from hal.core import Tensor
from hal.core.tensor import DLPACK_HOST
from hal.plugin.selection import DeviceSpec
from hal.symbolic.extent import Extent
from hal.symbolic.integers import as_integer, ceil_div
from hal.symbolic.scalar import converted, is_number, kind_of
from hal.tracer.jit import eager

_Shape: TypeAlias = int | Sequence[int]
_DType: TypeAlias = DTypeLike | None


def asarray(
    obj: Any, /, *, dtype: _DType = None, device: DeviceSpec = None, copy: bool | None = None
) -> Tensor:
    """A tensor as it is, if its dtype and device fit. Anything else is copied."""
    if isinstance(obj, Tensor):
        moved = obj if device is None else obj.to(opened(device))
        found = astype(
            moved, obj.dtype if dtype is None else dtype, copy=bool(copy) and moved is obj
        )
        if found is obj or copy is not False:
            return found
    if copy is False:
        raise ArgumentError("this takes a copy, which copy=False forbids; from_dlpack can share")
    array, is_plain = as_array(obj), has_no_dtype(obj) or kind_of(obj) is float
    if is_plain and dtype is None and is_float(array.dtype):
        dtype = np.float32
    elif is_plain and dtype is not None and as_dtype(dtype).kind in "iu":
        array = as_numbers(obj, as_dtype(dtype), "the values")
    with np.errstate(over="ignore"):
        held = array if dtype is None else array.astype(as_dtype(dtype))
    if is_plain and is_float(held.dtype) and (lost := np.isinf(held) & (held != array)).any():
        raise DTypeError(f"{held.dtype} cannot hold the scalar {array[lost][0]}")
    return opened(device).tensor(held)


def from_dlpack(x: Any, /, *, device: DeviceSpec = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, unless `device` lacks that."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    kind, index = x.__dlpack_device__()
    home = opened("cpu" if (kind, index) == DLPACK_HOST else f"cuda:{index}")
    return asarray(home.from_dlpack(x), device=device, copy=copy)


def empty(shape: _Shape, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    return opened(device).empty(shape, np.float32 if dtype is None else dtype)


def full(
    shape: _Shape, fill_value: float, *, dtype: _DType = None, device: DeviceSpec = None
) -> Tensor:
    if dtype is None and kind_of(fill_value) is not float:
        dtype = result_type(fill_value)
    return _filled(empty(shape, dtype=dtype, device=device), fill_value)


def zeros(shape: _Shape, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    return _filled(empty(shape, dtype=dtype, device=device), False)


def ones(shape: _Shape, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    return _filled(empty(shape, dtype=dtype, device=device), True)


def empty_like(x: Tensor, /, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    place, order = checked(x).device if device is None else opened(device), x.layout.order
    return place.empty(x.shape, x.dtype if dtype is None else dtype, order=order)


def full_like(
    x: Tensor, /, fill_value: float, *, dtype: _DType = None, device: DeviceSpec = None
) -> Tensor:
    is_usual = checked(x).ndim and is_float(x.dtype) and is_number(fill_value)
    if is_usual and dtype is None and device is None:
        return _full_like(x, fill_value)  # In one call, which is five times as quick.
    return _filled(empty_like(x, dtype=dtype, device=device), fill_value)


def zeros_like(x: Tensor, /, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    return full_like(x, False, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    return full_like(x, True, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: _DType = None,
    device: DeviceSpec = None,
) -> Tensor:
    """Values from `start` to below `stop`."""
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (x if isinstance(x, Extent) else np.asarray(x).item() for x in given)
    count = _count(start, stop, step)
    usual = np.float32 if float in map(kind_of, (start, stop, step)) else np.int64
    result = empty(count, dtype=usual if dtype is None else dtype, device=device)
    if is_float(result.dtype) and type(start) is type(step) is int:  # They may be beyond int64.
        start, step = float(start), float(step)
    if type(count) is int and count:
        _require_held(result.dtype, start, start + step * (count - 1))
    _fill_evenly(result, start, step)
    return result


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: _DType = None,
    device: DeviceSpec = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced values."""
    start, stop, num = float(start), float(stop), as_integer(num, "num", minimum=0)
    result = empty(num, dtype=dtype, device=device)
    _require_held(result.dtype, start, stop)
    _fill_evenly(result, start, (stop - start) / max(num - bool(endpoint), 1))
    if endpoint and num > 1:  # The steps may have missed it by a rounding.
        _fill_evenly(result[-1:], stop, 0.0)
    return result


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: _DType = None,
    device: DeviceSpec = None,
) -> Tensor:
    result = empty((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    _mark_diagonal(result, as_integer(k, "k"))
    return result


@eager
def _mark_diagonal(out: Tensor, k: int, /) -> None:
    out[...] = astype(diagonals(out) == k, out.dtype)


def _fill_evenly(out: Tensor, start: float, step: float) -> None:
    _fill_in_steps(out, start, abs(step), falls=bool(step < 0))  # uint64 has no negative step.


@eager
def _fill_in_steps(out: Tensor, start: float, step: float, /, *, falls: bool) -> None:
    wide: DTypeLike = np.uint64 if out.dtype == np.uint64 else np.int64
    if float in map(kind_of, (start, step)):
        wide = np.float64 if np.dtype(np.float64) in out.device.info.dtypes else np.float32
    distances = astype(iota(out.size), wide) * step
    out[...] = astype(start - distances if falls else start + distances, out.dtype)


def _count(start: Any, stop: Any, step: Any) -> int:
    if step and float not in map(kind_of, (start, stop, step)):
        return max(ceil_div(stop - start, step), 0)
    if not step or not all(map(math.isfinite, (start, stop, step))):
        raise ArgumentError(f"there is no range from {start} to {stop} in steps of {step}")
    return max(math.ceil(float(stop - start) / float(step)), 0)


def _require_held(dtype: DType, *ends: float) -> None:
    for end in ends:
        if type(end) in (int, float):
            converted(end if is_float(dtype) else int(end), dtype.type)


@eager
def _full_like(x: Tensor, value: float, /) -> Tensor:
    return _filled(empty_like(x), value)


def _filled(x: Tensor, value: float) -> Tensor:
    is_exact = type(value) in (int, float) and not is_float(x.dtype)
    x[...] = as_numbers(value, x.dtype, "fill values")[()] if is_exact else value
    return x
