"""The programs in examples/, each on awkward sizes and with NumPy's or SciPy's result."""

import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import scipy.special

from hal import array as xp

PROGRAMS = {}
"""Each takes a device, and gives its result, the right one, and a relative tolerance."""


@functools.cache
def example(name):
    return SimpleNamespace(**runpy.run_path(f"{Path(__file__).parents[2]}/examples/{name}.py"))


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def philox(seed, counter, block):
    """Philox4x32-10's four words, for an array of counters."""
    low = np.uint64(0xFFFFFFFF)
    counter, block = np.broadcast_arrays(np.uint64(counter), np.uint64(block))
    x, key = [counter & low, counter >> 32, block & low, block >> 32], [seed % 2**32, seed >> 32]
    for _ in range(10):
        first, second = x[0] * 0xD2511F53, x[2] * 0xCD9E8D57
        x = [second >> 32 ^ x[1] ^ key[0], second & low, first >> 32 ^ x[3] ^ key[1], first & low]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return np.array(x, np.uint32)


@program
def histogram(device):
    x = np.round(normal(20_001) * 64) / 64 + np.float32(1 / 128)  # None lies on an edge.
    counts = example("histogram").histogram(device.tensor(x), -2.0, 2.0)
    return counts, np.histogram(x, 256, (-2, 2))[0], 0


@program
def softmax(device):
    x = normal(5, 301) * 30
    return example("softmax").softmax(device.tensor(x)), scipy.special.softmax(x, axis=-1), 1e-6


@program
def transpose(device):
    return example("transpose").transpose(device.tensor(x := normal(70, 33))), x.T, 0


@program
def compaction(device):
    return example("compaction").above(device.tensor(x := normal(5003)), 0.5), x[x > 0.5], 0


@program
def sparse(device):
    matrix, x = scipy.sparse.csr_array(np.where(normal(60, 41) > 1.5, normal(41), 0)), normal(41)
    parts = map(device.tensor, (matrix.data, matrix.indices, matrix.indptr, x))
    return example("sparse").product(*parts), matrix @ x, 1e-6


@program
def poisson(device):
    def second_difference(n):
        return scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))

    b, matrix = normal(9, 17), scipy.sparse.kronsum(second_difference(17), second_difference(9))
    exact = scipy.sparse.linalg.spsolve(matrix.tocsr(), b.ravel().astype(float))
    return example("poisson").solve(device.tensor(b), 1e-6, 60), exact.reshape(b.shape), 1e-5


@program
def nbody(device):
    at, mass = normal(3, 70), np.abs(normal(70))
    apart = at[:, None, :].astype(float) - at[:, :, None]
    pull = (mass * apart / ((apart**2).sum(0) + 0.01) ** 1.5).sum(-1)
    ours, velocity = device.tensor(at), xp.zeros((3, 70), device=device)
    example("nbody").advance(ours, velocity, device.tensor(mass), 0.5)
    return ours, at + 0.25 * pull, 1e-5


@program
def monte_carlo(device):
    x, y = (philox(7, np.arange(10_001), 0)[:2] >> 8).astype(np.float32) / 2**24
    expected = 4 * np.count_nonzero(x * x + y * y < 1) / 10_001
    return example("monte_carlo").estimate_pi(10_001, 7, device), expected, 0


def check(name, device):
    result, expected, tolerance = PROGRAMS[name](device)
    assert np.shape(result) == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max())
