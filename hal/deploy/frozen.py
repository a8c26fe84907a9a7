"""Functions that only stored files still name. Each keeps its arguments and results for good."""

from typing import Any

import numpy as np

from hal.base import Array, DType, compute_type


def most_equal_parts(most: int, channels: int, step: int) -> int:
    return max((count for count in range(2, most + 1) if not channels % (count * step)), default=0)


def progression(dtype: DType, start: float, delta: float, count: int) -> Array:
    return np.asarray(start + delta * np.arange(count, dtype=compute_type([dtype]))).astype(dtype)


def extended(extent: int, mode: Any, *added: int) -> Array:
    return np.pad(np.arange(extent), added, mode)


def taps(interpolation: Any, stretch: Any, transform: str, number: int) -> Any:
    return interpolation.taps(stretch, transform)[number]
