"""New tensors. Floats are float32 by default, and `device` is what `hal.device` takes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hal.array.manipulation import astype
from hal.array.operands import checked, opened, result_type, trace
from hal.base import ArgumentError, DType, DTypeError, as_numbers, has_no_dtype
from hal.base.dtypes import as_array, as_dtype, is_float, overflowing
from hal.core import Device, Tensor
from hal.core.tensor import DLPACK_HOST
from hal.ops.algebra import diagonals
from hal.ops.movement import Iota
from hal.plugin.selection import DeviceSpec
from hal.symbolic.extent import Extent
from hal.symbolic.integers import as_integer, as_integers, range_length
from hal.symbolic.scalar import NUMBERS, is_number, kind_of
from hal.tracer.jit import eager
from hal.tracer.signature import Size

_Shape: TypeAlias = int | Sequence[int]
_DType: TypeAlias = DTypeLike | None
_DOUBLE = np.dtype(np.float64)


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
    array, is_plain = as_array(obj), has_no_dtype(obj) or kind_of(obj) in (int, float)
    if dtype is None and is_float(array.dtype) and _is_pythons(obj):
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
    return opened(device).empty(shape, _or_float32(dtype))


def full(
    shape: _Shape, fill_value: float, *, dtype: _DType = None, device: DeviceSpec = None
) -> Tensor:
    if dtype is None and kind_of(fill_value) is not float:
        dtype = result_type(fill_value if is_number(fill_value) else asarray(fill_value))
    return _new(shape, fill_value, _or_float32(dtype), opened(device))


def zeros(shape: _Shape, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    return _new(shape, False, _or_float32(dtype), opened(device))


def ones(shape: _Shape, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    return _new(shape, True, _or_float32(dtype), opened(device))


def empty_like(x: Tensor, /, *, dtype: _DType = None, device: DeviceSpec = None) -> Tensor:
    place, order = checked(x).device if device is None else opened(device), x.layout.order
    return place.empty(x.shape, x.dtype if dtype is None else dtype, order=order)


def full_like(
    x: Tensor, /, fill_value: float, *, dtype: _DType = None, device: DeviceSpec = None
) -> Tensor:
    place, order = checked(x).device if device is None else opened(device), x.layout.order
    return _new(x.shape, fill_value, x.dtype if dtype is None else as_dtype(dtype), place, order)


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
    count = max(range_length(start, stop, step), 0)
    usual = np.float32 if float in map(kind_of, (start, stop, step)) else np.int64
    dtype = as_dtype(usual if dtype is None else dtype)
    if is_float(dtype) and type(start) is type(step) is int:  # They may be beyond int64.
        start, step = float(start), float(step)
    if count:
        _require_held(dtype, start, start + step * (count - 1))
    return _evenly(count, start, step, None, dtype, opened(device))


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
    step = (stop - start) / max(num - bool(endpoint), 1)
    _require_held(dtype := _or_float32(dtype), start, stop if endpoint else stop - step)
    last = dtype.type(stop) if endpoint and num > 1 else None
    return _evenly(num, start, step, last, dtype, opened(device))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: _DType = None,
    device: DeviceSpec = None,
) -> Tensor:
    rows, columns = as_integers((n_rows, n_rows if n_cols is None else n_cols), "an extent", 0)
    return _eye(_size(rows), _size(columns), as_integer(k, "k"), _or_float32(dtype), opened(device))


def _or_float32(dtype: _DType) -> DType:
    return as_dtype(np.float32 if dtype is None else dtype)


def _is_pythons(obj: Any) -> bool:
    """Whether it is Python's own numbers, alone or in lists, which bring no dtype with them."""
    if isinstance(obj, list | tuple):
        return {*map(type, obj)} <= {int, float} or all(map(_is_pythons, obj))
    return kind_of(obj) in (bool, int, float, range)


def _size(extent: int) -> int:
    """Under `hal.jit`, an extent may be symbolic already."""
    return Size(extent) if type(extent) is int else extent


def _new(shape: _Shape, value: Any, dtype: DType, device: Device, order: Any = None) -> Tensor:
    if type(value) in NUMBERS and type(value) is not bool and not is_float(dtype):
        value = as_numbers(value, dtype, "fill values")[()]
    elif not is_number(value) and not isinstance(value, Tensor):
        value = asarray(value, dtype=dtype if has_no_dtype(value) else None, device=device)
    sizes = map(_size, as_integers(shape, "an extent", minimum=0))
    result = _full(value, dtype, device, *sizes, order=order)
    return result if result.ndim else result[...]  # A view is no scalar.


@eager
def _full(value: Any, dtype: DType, device: Device, /, *shape: int, order: Any) -> Tensor:
    (result := device.empty(shape, dtype, order=order))[...] = value
    return result


@eager
def _eye(rows: int, columns: int, k: int, dtype: DType, device: Device, /) -> Tensor:
    blank = zeros((rows, columns), dtype=dtype, device=device)
    return astype(trace().compose(diagonals, blank) == k, dtype)


def _evenly(count: int, start: Any, step: Any, last: Any, dtype: DType, device: Device) -> Tensor:
    """`start + i * step`, in 64 bits. `last` replaces a final value that rounding has moved."""
    if float in map(kind_of, (start, step)) and _DOUBLE not in device.info.dtypes:
        values = (start + step * np.arange(count)).astype(dtype)  # float32 would lose digits.
        return device.tensor(values if last is None else np.append(values[:-1], last))
    falls = bool(step < 0)  # uint64 has no negative step.
    return _steps(_size(count), start, abs(step), last, dtype, device, falls=falls)


@eager
def _steps(
    count: int, start: Any, step: Any, last: Any, dtype: DType, device: Device, /, *, falls: bool
) -> Tensor:
    result, whole = device.empty(count, dtype), np.uint64 if dtype == np.uint64 else np.int64
    wide = _DOUBLE if float in map(kind_of, (start, step)) else whole
    distances = astype(trace().apply(Iota(count=count)), wide) * step
    result[...] = astype(start - distances if falls else start + distances, dtype)
    if last is not None:
        result[-1:] = last
    return result


def _require_held(dtype: DType, *ends: float) -> None:
    low, high = overflowing(dtype)
    for end in ends:
        if not low < end < high:
            raise DTypeError(f"a range of {dtype} cannot hold the scalar {end}")
