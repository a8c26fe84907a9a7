"""The programs in examples/ beside Numba, and a jitted expression beside NumPy."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import hal
from benchmarks import numba_kernels
from benchmarks.peers import finished
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest
from examples import compaction, histogram, monte_carlo, nbody, poisson, softmax, sparse, transpose
from hal import array as xp

_LONG, _SIDE, _GRID, _BODIES, _ITERATIONS = 1 << 24, 4096, 1024, 4096, 30


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    numba_kernels.set_threads(setting.threads)
    random = np.random.default_rng(0)
    x = random.standard_normal(_LONG, np.float32)
    square, ours = x.reshape(_SIDE, _SIDE), device.tensor(x)
    our_square = ours.reshape(_SIDE, _SIDE)

    def contest(
        work: str, own: Callable[[], Any], name: str, *arguments: Any, tolerance: float = 1e-5
    ) -> Contest:
        """Numba with `fastmath` gives up IEEE arithmetic, which we keep, and is only a guest."""
        exact, fast = numba_kernels.compiled(name)
        contestants = {
            OURS: lambda: finished(own()),
            "Numba": lambda: exact(*arguments),
            "Numba, fastmath": lambda: fast(*arguments),
        }
        return Contest(work, contestants, tolerance, guests=("Numba, fastmath",))

    yield contest(
        "histogram of 2^24", lambda: histogram.histogram(ours, -4.0, 4.0), "histogram", x, -4, 4
    )
    yield contest("softmax of 4096 x 4096", lambda: softmax.softmax(our_square), "softmax", square)
    yield contest(
        "transpose of 4096 x 4096", lambda: transpose.transpose(our_square), "transpose", square
    )
    yield contest(
        "compaction of half of 2^24", lambda: compaction.above(ours, 0.0), "above", x, 0.0
    )

    rows, each = 1 << 18, 32
    columns = (np.arange(rows)[:, None] + random.integers(-5000, 5000, (rows, each))) % rows
    starts = np.arange(rows + 1, dtype=np.int32) * each
    csr = (x[: rows * each], np.sort(columns).ravel().astype(np.int32), starts, x[:rows])
    our_csr = list(map(device.tensor, csr))
    yield contest("CSR product, 2^18 rows of 32", lambda: sparse.product(*our_csr), "product", *csr)

    b = square[:_GRID, :_GRID].copy()
    our_b, work = device.tensor(b), f"conjugate gradients, {_ITERATIONS} steps on 1024 x 1024"
    yield contest(
        work, lambda: poisson.solve(our_b, 0, _ITERATIONS), "solve", b, _ITERATIONS, tolerance=1e-2
    )

    at, mass = square[:3, :_BODIES].copy(), np.full(_BODIES, 1 / _BODIES, np.float32)
    our_at, our_mass = device.tensor(at), device.tensor(mass)

    def velocities() -> hal.Tensor:
        nbody.advance(our_at.copy(), velocity := xp.zeros_like(our_at), our_mass, 0.01)
        return velocity

    yield contest("N-body step of 4096", velocities, "velocities", at, mass, 0.01, tolerance=1e-4)

    def pi() -> hal.Tensor:
        return xp.full((), monte_carlo.estimate_pi(_LONG, device=device), device=device)

    # The two draw different numbers, and agree within their standard error.
    yield contest(
        "Monte Carlo, 2^24 samples", pi, "estimate_pi", _LONG, tolerance=5 / math.sqrt(_LONG)
    )

    y = random.standard_normal(_LONG, np.float32)
    our_y, total = device.tensor(y), hal.jit(lambda x, y: xp.sqrt(x * x + y * y).sum())
    contestants = {
        OURS: lambda: finished(total(ours, our_y)),
        "NumPy": lambda: np.sqrt(x * x + y * y).sum(),
    }
    yield Contest("sqrt(x * x + y * y).sum() of 2^24", contestants, 1e-5)
    yield from _tiny_calls(device)


def _tiny_calls(device: hal.Device) -> Iterator[Contest]:
    """A thousand of each, so that the milliseconds are one call's microseconds."""
    axpy = hal.portable_kernel("axpy", "out = a * x + y;", inputs=("x", "y"), scalars="a")
    ones, factors = np.ones(16, np.float32), np.linspace(0, 0.5, 1000).tolist()
    their_axpy, our_ones = numba_kernels.compiled("axpy")[0], device.tensor(ones)

    def swapping(call: Callable[..., None], x: Any, out: Any, y: Any) -> Any:
        for a in factors:
            call(out=out, x=x, y=y, a=a)
            x, out = out, x
        return x

    def adding(x: Any, y: Any) -> Any:
        for _ in factors:
            total = x + y
        return total

    ours, theirs = [*(our_ones.copy() for _ in range(2)), our_ones], [*np.ones((2, 16), "f"), ones]
    contestants = {
        OURS: lambda: finished(swapping(axpy, *ours)),
        "Numba": lambda: swapping(their_axpy, *theirs),
    }
    yield Contest("1000 tiny calls, with new scalars and swapped buffers", contestants, 1e-5)
    contestants = {OURS: lambda: finished(adding(*ours[1:])), "NumPy": lambda: adding(*theirs[1:])}
    yield Contest("1000 times x + y of 16", contestants, 1e-5)
