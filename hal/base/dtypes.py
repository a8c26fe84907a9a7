"""The element types that a tensor can have."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, get_args

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from hal.base.errors import ArgumentError, DTypeError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

FLOATS: tuple[DType, ...] = tuple(np.dtype(f"float{bits}") for bits in (16, 32, 64))
INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)
)
DTYPES: tuple[DType, ...] = (*FLOATS, *INTEGERS, np.dtype(bool))
"""NumPy's own. Plugins loop over these, and so bfloat16 is not among them."""
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
ALL_DTYPES = (*DTYPES, BFLOAT16)
HALVES = (FLOATS[0], BFLOAT16)
"""The floats that are stored in 16 bits, and computed in float32."""

Precision: TypeAlias = Literal["float32", "tf32", "float16", "bfloat16"]
"""What a float32 model may be computed in."""
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

_NATIVE = {spelling: dtype for dtype in ALL_DTYPES for spelling in (dtype, dtype.newbyteorder())}


def as_dtype(dtype: DTypeLike) -> DType:
    """The supported dtype that `dtype` names, in this machine's byte order."""
    try:
        return _NATIVE[np.dtype(dtype)]
    except (KeyError, TypeError):
        known = ", ".join(map(str, ALL_DTYPES))
        raise DTypeError(f"dtype {dtype} is not supported; use one of {known}") from None


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def finfo(dtype: DType) -> np.finfo[Any]:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def as_precision(name: object) -> Precision:
    for precision in PRECISIONS:
        if name == precision:
            return precision
    raise ArgumentError(f"precision is one of {', '.join(PRECISIONS)}, not {name!r}")


def as_array(value: ArrayLike) -> Array:
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"this {type(value).__name__} is not an array: {error}") from None


def as_native(value: ArrayLike) -> Array:
    """An array of a supported dtype, in this machine's byte order."""
    return np.asarray(array := as_array(value), as_dtype(array.dtype))


def widened(array: Array) -> Array:
    """Floats as float64, and anything else as it is."""
    return np.asarray(array, np.float64) if is_float(array.dtype) else array


def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value; for floats, the infinities."""
    if is_float(dtype):
        return (-np.inf, np.inf)
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def overflowing(dtype: DType) -> tuple[float, float]:
    """The nearest numbers below and above all that a dtype holds, even after rounding."""
    if not is_float(dtype):
        return limits(dtype)[0] - 1, limits(dtype)[1] + 1
    high = float((info := finfo(dtype)).max) + 2.0 ** (info.maxexp - info.nmant - 2)
    return -high, high


def compute_type(dtypes: Iterable[DType]) -> DType:
    """What `real` means in a kernel over tensors of these dtypes."""
    present = set(dtypes)
    if np.dtype(np.float64) in present:
        return np.dtype(np.float64)
    if any(map(is_float, present)):
        return np.dtype(np.float32)
    return np.dtype(np.uint64 if np.dtype(np.uint64) in present else np.int64)
