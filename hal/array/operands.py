"""Bringing tensors and numbers to one dtype, by the Array API standard's rules."""

from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from hal.base import HALVES, ArgumentError, DType, as_dtype, is_float, type_name
from hal.core import Device, Operator, Recorder, Tensor, current_trace
from hal.ops.elementwise import Cast
from hal.ops.terms import computed_as
from hal.plugin import selection
from hal.plugin.selection import DeviceSpec
from hal.symbolic.expression import Expression
from hal.symbolic.scalar import example_of, is_number, rounded

Operand: TypeAlias = Tensor | bool | int | float | np.generic
T = TypeVar("T", bound=Operand)


def result_type(*arrays_and_dtypes: Operand | DTypeLike) -> DType:
    """A Python number takes a tensor's dtype, if that is of its kind or a wider one.

    Where the standard is silent, as on integers beside floats, this follows NumPy.
    """

    def for_numpy(x: Any) -> Any:
        if is_number(x):
            return example_of(x) if isinstance(x, Expression) else x
        return x.dtype if isinstance(x, Tensor) else as_dtype(x)

    # NumPy cannot promote bfloat16, so that goes as float16 does. Beside it, it needs float32.
    half, given = HALVES[0], list(map(for_numpy, arrays_and_dtypes))
    halves = {x for x in given if isinstance(x, np.dtype) and x in HALVES}
    found = np.result_type(*(half if isinstance(x, np.dtype) and x in halves else x for x in given))
    return found if found != half else halves.pop() if len(halves) == 1 else np.dtype(np.float32)


def trace() -> Recorder:
    """The current trace, which a function under `eager` always has."""
    found = current_trace()
    assert found
    return found


def converted(x: T, dtype: DType) -> T:
    if is_number(x):
        return cast(T, rounded(x, dtype.type, computed_as(dtype).type))
    return x if checked(x).dtype == dtype else cast(T, trace().apply(Cast(to=dtype), x))


def as_floats(x: Tensor) -> Tensor:
    return x if is_float(checked(x).dtype) else converted(x, np.dtype(np.float64))


def checked(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise ArgumentError(
            f"expected a tensor, not {type_name(x)}; make one with hal.array.asarray"
        )
    return x


def applied(operator: Operator, *operands: Any, to_float: bool = False) -> Tensor:
    """An operator's result on promoted operands. `to_float` also promotes integers to floats."""
    for x in [x for x in operands if not is_number(x)] or operands:
        checked(x)
    dtype = result_type(*operands)
    if to_float and not is_float(dtype):
        dtype = np.result_type(dtype, np.float32)
    return trace().apply(operator, *(converted(x, dtype) for x in operands))


def refuse_outside(indices: Tensor, extent: int, complaint: str) -> None:
    """Raise for an index out of range, at the latest when a result is read."""
    signed, low = converted(indices, np.dtype(np.int64)), -extent * (indices.dtype.kind != "u")
    trace().refuse_if(((signed < low) | (signed >= extent)).any(), complaint)


def opened(device: DeviceSpec) -> Device:
    """Under `hal.jit`, the default is the device of the function's tensors."""
    if device is not None:
        return selection.device(device)
    return ((found := current_trace()) and found.device) or selection.remembered_device()
