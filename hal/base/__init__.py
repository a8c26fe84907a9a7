"""What needs no device: errors, dtypes, locks, and the operating system's limits."""

import time

IMPORTED_NS = time.time_ns()
"""When this process began to import hal. Source that is newer may not be what it runs."""

from hal.base.boundary import ErrorBoundary, blaming
from hal.base.caching import cached_property
from hal.base.dtypes import (
    ALL_DTYPES,
    BFLOAT16,
    HALVES,
    Array,
    DType,
    Precision,
    as_array,
    as_dtype,
    compute_type,
    finfo,
    is_float,
    limits,
    widened,
)
from hal.base.errors import (
    ArgumentError,
    BoundsError,
    CompileError,
    ConfigError,
    DeviceError,
    DTypeError,
    FileError,
    HalError,
    ModelError,
    ShapeError,
    StateError,
    UnsupportedError,
    allocating,
)
from hal.base.locks import Lock
from hal.base.numbers import as_numbers, has_no_dtype
from hal.base.paging import page_out
from hal.base.random_keys import KEY
