"""What the standard lets a library ask about dtypes and devices."""

from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hal.array.operands import opened, result_type
from hal.base import BFLOAT16, DType, DTypeError, dtypes, is_float
from hal.core import Device, Tensor
from hal.core.layout import MAX_RANK
from hal.plugin import selection
from hal.plugin.selection import DeviceSpec

_Kind: TypeAlias = DTypeLike | tuple[DTypeLike, ...]


def can_cast(from_: Tensor | DTypeLike, to: DTypeLike, /) -> bool:
    return result_type(from_, to) == np.dtype(to)


def isdtype(dtype: DTypeLike, kind: _Kind) -> bool:
    """`kind` is a dtype, a name such as "integral" or "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return np.dtype(dtype) == np.dtype(kind)
    return np.isdtype(np.dtype(np.float16 if dtype == BFLOAT16 else dtype), kind)


def finfo(type: Tensor | DTypeLike, /) -> Any:
    """A float dtype's `bits`, `eps`, `max`, `min` and `smallest_normal`."""
    if not is_float(dtype := result_type(type)):
        raise DTypeError(f"finfo takes floats, not {dtype}")
    info, names = dtypes.finfo(dtype), ("eps", "max", "min", "smallest_normal")
    return SimpleNamespace(
        bits=info.bits, dtype=dtype, **{k: float(getattr(info, k)) for k in names}
    )


def iinfo(type: Tensor | DTypeLike, /) -> Any:
    """An integer dtype's `bits`, `max` and `min`."""
    if (dtype := result_type(type)).kind not in "iu":
        raise DTypeError(f"iinfo takes integers, not {dtype}")
    return np.iinfo(dtype)


class Inspection:
    """The standard's inspection interface, which `__array_namespace_info__()` gives."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        return opened(None)

    def devices(self) -> list[Device]:
        return list(map(selection.device, selection.devices()))

    def default_dtypes(self, *, device: DeviceSpec = None) -> dict[str, DType]:
        kinds = {
            "real floating": "f4",
            "complex floating": "c8",
            "integral": "i8",
            "indexing": "i8",
        }
        return {kind: np.dtype(code) for kind, code in kinds.items()}

    def dtypes(self, *, device: DeviceSpec = None, kind: _Kind | None = None) -> dict[str, DType]:
        """Those of the standard that the device has, so neither of the 16-bit floats."""
        standard = (x for x in opened(device).info.dtypes if x not in dtypes.HALVES)
        return {x.name: x for x in standard if kind is None or isdtype(x, kind)}
