"""The examples as someone who knows Numba would write them: float32, fused and in `prange`."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import float32, prange

set_threads = numba.set_num_threads
_CHUNKS, _BINS, _TILE = 64, 256, 32


def compiled(name: str) -> list[Callable[..., Any]]:
    """Without `fastmath`, and with it."""
    options = {"parallel": True, "error_model": "numpy"}
    return [numba.njit(globals()[name], fastmath=fast, **options) for fast in (False, True)]


def histogram(x, low, high):
    own, size = np.zeros((_CHUNKS, _BINS), np.int32), -(-x.size // _CHUNKS)
    start, scale = float32(low), float32(_BINS / (high - low))
    for chunk in prange(_CHUNKS):
        bins = own[chunk]
        for value in x[chunk * size : (chunk + 1) * size]:
            place = (value - start) * scale
            if place >= 0 and place < _BINS:
                bins[np.uint32(place)] += 1
    return own.sum(axis=0)


def softmax(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        largest, total = x[i, 0], float32(0)
        for j in range(x.shape[1]):
            largest = max(largest, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - largest)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


def transpose(x):
    rows, columns = x.shape
    out = np.empty((columns, rows), x.dtype)
    for i in prange(-(-rows // _TILE)):
        for left in range(0, columns, _TILE):
            for c in range(left, min(left + _TILE, columns)):
                for r in range(i * _TILE, min((i + 1) * _TILE, rows)):
                    out[c, r] = x[r, c]
    return out


def above(x, limit):
    size, counts, bound = -(-x.size // _CHUNKS), np.zeros(_CHUNKS + 1, np.int64), float32(limit)
    for chunk in prange(_CHUNKS):
        count = 0
        for value in x[chunk * size : (chunk + 1) * size]:
            count += value > bound
        counts[chunk + 1] = count
    starts = np.cumsum(counts)
    out = np.empty(starts[-1], x.dtype)
    for chunk in prange(_CHUNKS):
        place = starts[chunk]
        for value in x[chunk * size : (chunk + 1) * size]:
            if value > bound:
                out[place] = value
                place += 1
    return out


def product(values, columns, starts, x):
    out = np.empty(starts.size - 1, x.dtype)
    for row in prange(out.size):
        total = float32(0)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        out[row] = total
    return out


def solve(b, iterations):
    rows, columns = b.shape
    x, r, q = np.zeros_like(b), b.copy(), np.empty_like(b)
    p = np.zeros((rows + 2, columns + 2), b.dtype)
    p[1:-1, 1:-1] = b
    sums, rr = np.empty(rows, b.dtype), (b * b).astype(np.float64).sum()
    for _ in range(iterations):
        for i in prange(rows):
            total = float32(0)
            for j in range(columns):
                around = p[i, j + 1] + p[i + 2, j + 1] + p[i + 1, j] + p[i + 1, j + 2]
                q[i, j] = float32(4) * p[i + 1, j + 1] - around
                total += p[i + 1, j + 1] * q[i, j]
            sums[i] = total
        step = float32(rr / sums.sum())
        for i in prange(rows):
            total = float32(0)
            for j in range(columns):
                r[i, j] -= step * q[i, j]
                total += r[i, j] * r[i, j]
            sums[i] = total
        ratio, rr = float32(sums.sum() / rr), np.float64(sums.sum())
        for i in prange(rows):
            for j in range(columns):
                x[i, j] += step * p[i + 1, j + 1]
                p[i + 1, j + 1] = r[i, j] + ratio * p[i + 1, j + 1]
    return x


def velocities(at, mass, dt):
    out = np.empty_like(at)
    for i in prange(mass.size):
        x = y = z = float32(0)
        for j in range(mass.size):
            dx, dy, dz = at[0, j] - at[0, i], at[1, j] - at[1, i], at[2, j] - at[2, i]
            distance = np.sqrt(dx * dx + dy * dy + dz * dz + float32(0.01))
            strength = mass[j] / (distance * distance * distance)
            x, y, z = x + strength * dx, y + strength * dy, z + strength * dz
        out[0, i], out[1, i], out[2, i] = dt * x, dt * y, dt * z
    return out


def estimate_pi(samples):
    hits = 0
    for _ in prange(samples):
        x, y = np.random.random(), np.random.random()  # noqa: NPY002
        hits += x * x + y * y < 1
    return 4 * hits / samples


def axpy(out, x, y, a):
    for i in prange(x.size):
        out[i] = a * x[i] + y[i]
