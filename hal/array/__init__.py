"""The Array API standard's namespace for real numbers, so other libraries can compute on tensors.

Each function runs on its tensors' device. Under `hal.jit` they are fused.
"""

import inspect
import sys
import typing
from math import e as e, inf as inf, nan as nan, pi as pi

import numpy as np

from hal.array import linalg as linalg
from hal.array.dtypes import Inspection
from hal.array.indexing import take_along_axis as take_along_axis
from hal.array.operands import result_type as result_type
from hal.base import BFLOAT16

__array_api_version__, __array_namespace_info__, newaxis = "2024.12", Inspection, None

bool, bfloat16 = np.dtype("?"), BFLOAT16
int8, int16, int32, int64 = map(np.dtype, ("i1", "i2", "i4", "i8"))
uint8, uint16, uint32, uint64 = map(np.dtype, ("u1", "u2", "u4", "u8"))
float16, float32, float64 = map(np.dtype, ("f2", "f4", "f8"))
complex64, complex128 = map(np.dtype, ("c8", "c16"))
"""No tensor has these. Libraries compare dtypes with them."""

if typing.TYPE_CHECKING:  # For type checkers a star imports only what a module defines.
    from hal.array.creation import *  # noqa: F403
    from hal.array.dtypes import *  # noqa: F403
    from hal.array.elementwise import *  # noqa: F403
    from hal.array.manipulation import *  # noqa: F403
    from hal.array.rearranging import *  # noqa: F403
    from hal.array.reductions import *  # noqa: F403
    from hal.array.searching import *  # noqa: F403
else:
    _PARTS = "creation dtypes elementwise manipulation rearranging reductions searching"
    _PUBLIC = {
        name: function
        for module in (sys.modules[f"{__name__}.{part}"] for part in _PARTS.split())
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }
    globals().update(_PUBLIC)
    __all__ = ["result_type", "take_along_axis"]
    __all__ += list(_PUBLIC)
