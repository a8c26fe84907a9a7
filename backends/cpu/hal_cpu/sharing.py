"""How a launch is cut into parts for the threads."""

import functools
import itertools
import math
import struct

import hal
from hal.backend import ceil_div, computed

_AXIS = struct.Struct("4q")

# A thread that falls behind leaves parts for the others to take.
_PARTS_PER_THREAD = 4
_LARGEST_PART = 2**20  # In points. Nothing interrupts a task, so one must not take long.

# Each part reads its rows of A and its columns of B again. That costs as much as multiplying this
# many more columns, and rows.
_READING_A, _READING_B = 24, 6
_LAG = 0.1  # How much of one part a thread is typically late by.


@functools.lru_cache(maxsize=1024)
def split(packed: bytes, threads: int) -> tuple[bytes, ...]:
    """The packed parts of each of a launch's tasks. Only a very large window has several."""
    axes, together = list(_AXIS.iter_unpack(packed)), threads * _PARTS_PER_THREAD
    fewest = ceil_div(math.prod([end - start for start, end, _, _ in axes]), _LARGEST_PART)
    parts, wanted = [b""], max(together if threads > 1 else 1, fewest)
    for start, end, step, size in axes:  # The slowest are cut first, which keeps inner loops long.
        count = min(ceil_div(wanted, len(parts)), size)
        cuts = itertools.pairwise([size * piece // count for piece in range(count + 1)])
        pieces = [
            _AXIS.pack(start + a * step, min(start + b * step, end), step, b - a) for a, b in cuts
        ]
        parts = [part + piece for part in parts for piece in pieces]
    size = together if fewest > together else len(parts)
    return tuple(b"".join(parts[start : start + size]) for start in range(0, len(parts), size))


def share_pixels(threads: int, part: hal.Window) -> hal.Window:
    """The window of pixels.h, for a part of a convolution's."""
    images, filters, rows, columns = part
    return share_product(threads, hal.Window(images, rows, columns, filters), 1, columns.size)


def share_product(threads: int, part: hal.Window, rows_axis: int, row_size: int = 1) -> hal.Window:
    """`part` with the steps that balance the threads best, where each step is one thread's part.

    Its last axis is the product's columns. A step of `rows_axis` is `row_size` of its rows, and
    the axes before that are a stack of products.
    """
    axes, rows, columns = list(part), part[rows_axis], part[-1]
    stack = hal.Window(*axes[:rows_axis]).size
    sizes = (threads, stack, rows.size, row_size, columns.size, columns.step)
    down, across = (computed(_step, axis, *sizes) for axis in range(2))
    axes[rows_axis] = rows._replace(step=down * rows.step)
    axes[-1] = columns._replace(step=across * columns.step)
    between = slice(rows_axis + 1, -1)
    axes[between] = [one._replace(step=max(one.end - one.start, 1)) for one in axes[between]]
    return hal.Window(*axes)


def _step(axis: int, *sizes: int) -> int:
    return _steps(*sizes)[axis]


@functools.lru_cache(maxsize=1024)
def _steps(
    threads: int, stack: int, rows: int, row_size: int, panels: int, panel: int
) -> tuple[int, int]:
    def duration(steps: tuple[int, int]) -> float:
        down, across = steps
        parts = stack * ceil_div(rows, down) * ceil_div(panels, across)
        each = (down * row_size + _READING_B) * (across * panel + _READING_A)
        return (ceil_div(parts, threads) + _LAG) * each

    most = ceil_div(threads * _PARTS_PER_THREAD, stack)
    options = (
        (ceil_div(rows, bands), ceil_div(panels, pieces))
        for bands in range(1, min(rows, most) + 1)
        for pieces in range(1, min(panels, most // bands) + 1)
    )
    down, across = min(options, key=duration)
    while down * row_size * across * panel > _LARGEST_PART and down * across > 1:
        if across == 1 or (down > 1 and down * row_size > across * panel):
            down = ceil_div(down, 2)
        else:
            across = ceil_div(across, 2)
    return down, across
