"""Functions that only stored files still name. Each keeps its arguments and results for good."""

import functools
from typing import Any

import numpy as np

from hal.base import Array, DType, compute_type
from hal.symbolic.integers import ceil_div

# Older files cut their GEMMs by these. The cpu backend's gemm_steps.h explains them.
_PARTS_PER_THREAD, _LARGEST_PART = 4, 2**20
_READING_A, _READING_B, _LAG = 24, 6, 0.1
_FEW_ROWS, _MANY_ROWS, _HUNDREDS_OF_ROWS, _MANY_PANELS = 12, 96, 300, 6


def most_equal_parts(most: int, channels: int, step: int) -> int:
    return max((count for count in range(2, most + 1) if not channels % (count * step)), default=0)


def progression(dtype: DType, start: float, delta: float, count: int) -> Array:
    return np.asarray(start + delta * np.arange(count, dtype=compute_type([dtype]))).astype(dtype)


def extended(extent: int, mode: Any, *added: int) -> Array:
    return np.pad(np.arange(extent), added, mode)


def taps(interpolation: Any, stretch: Any, transform: str, number: int) -> Any:
    return interpolation.taps(stretch, transform)[number]


def guided_step(axis: int, in_place: bool, *sizes: int) -> int:
    (threads, stack, rows, row_size, panels, _), (down, across) = sizes, _steps(*sizes)
    own_rows = stack * rows * row_size // threads
    if in_place and (across < panels or (panels >= _MANY_PANELS and own_rows < _HUNDREDS_OF_ROWS)):
        across = 1
    elif across >= panels and own_rows >= _MANY_ROWS:
        down = min(down, ceil_div(_FEW_ROWS, row_size))
    return (down, across)[axis]


def product_step(axis: int, *sizes: int) -> int:
    return _steps(*sizes)[axis]


def winograd_tile(height: int, width: int, reading: int) -> int:
    def cost(side: int) -> int:
        return (side + 2) ** 2 * max(ceil_div(height, side) * ceil_div(width, side), reading)

    return min((1, 2, 4), key=cost)


@functools.lru_cache(maxsize=1024)
def _steps(
    threads: int, stack: int, rows: int, row_size: int, panels: int, panel: int
) -> tuple[int, int]:
    def duration(steps: tuple[int, int]) -> float:
        down, across = steps
        parts = stack * ceil_div(rows, down) * ceil_div(panels, across)
        each = (down * row_size + _READING_B) * (across * panel + _READING_A)
        return (ceil_div(parts, threads) + _LAG) * each

    counts = {rounds * threads // stack for rounds in range(1, _PARTS_PER_THREAD)}
    options = {
        (ceil_div(rows, count // pieces), ceil_div(panels, pieces))
        for count in (*counts, ceil_div(threads * _PARTS_PER_THREAD, stack))
        for pieces in range(1, min(panels, count) + 1)
    }
    down, across = min(sorted(options, reverse=True), key=duration)
    while down * row_size * across * panel > _LARGEST_PART and down * across > 1:
        if across == 1 or (down > 1 and down * row_size > across * panel):
            down = ceil_div(down, 2)
        else:
            across = ceil_div(across, 2)
    return down, across
