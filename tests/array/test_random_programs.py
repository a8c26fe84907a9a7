"""Seeded random programs give NumPy's results, eager and jitted, as their surroundings change."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

import hal
from hal import array as xp

VECTORS = ["a", "b", "a[::-1]", "box.w", "state['v']", "t"]
ELEMENTS = ["a[0]", "a[-1]", "b[1]", "box.w[0]", "e"]
NUMBERS = ["box.k", "gain", "len(a)", "a.shape[0] & 2", "{3: 5}.get(len(b), -1)"]
STATEMENTS = [
    "t = {v} * {n} - {w}",
    "t = copy.copy({v})",
    "t = xp.where({v} == {e}, {w}, {n})",
    "t = xp.take({v}, {w} % len(a))",
    "t = xp.clip({v}, -40, 40) // 3",
    "e = {e}",
    "e = {e}; e += {f}",
    "a[0], b[1] = b[1], a[0]",
    "a[-1] += {e}",
    "b += np.arange(len(b))",
    "b[1:] -= own({v}[:-1])",
    "box.w = {v} + {e}",
    "box.w += {n}",
    "box.k = 1 - box.k",
    "state['v'] = state['v'] - {v}",
    "state['v'], box.w = box.w, state['v']",
]


def random_program(random):
    def statement():
        (v, w), (e, f) = random.choice(VECTORS, 2), random.choice(ELEMENTS, 2)
        return random.choice(STATEMENTS).format(v=v, w=w, e=e, f=f, n=f"({random.choice(NUMBERS)})")

    lines = ["t, e = a + 1, b[0]", *(statement() for _ in range(6)), "return t + e"]
    return "def program(a, b, state):\n    " + "\n    ".join(lines)


def history(text, seed, namespace, make, wrap):
    """All that can be seen after each of several calls."""
    scope = {"xp": namespace, "np": np, "copy": copy, "own": copy.copy}
    exec(text, scope)
    program, random, seen = wrap(scope["program"]), np.random.default_rng(seed), []
    for size in (3, 4):
        a, b, v, w = map(make, random.integers(-9, 9, (4, size)))
        scope["box"], state = SimpleNamespace(w=w, k=0), {"v": v}
        for scope["gain"] in (2, 2, 2, -3):
            values = [program(a, b, state), a, b, v, w, state["v"], *vars(scope["box"]).values()]
            seen.append([np.asarray(x).tolist() for x in values])
    return seen


def compare(device, seeds):
    for seed in seeds:
        text = random_program(np.random.default_rng(seed))
        expected = history(text, seed, np, np.array, lambda f: f)
        for wrap in (lambda f: f, hal.jit):
            assert history(text, seed, xp, device.tensor, wrap) == expected, text


def test_on_the_reference():
    compare(hal.device("reference"), range(40))


@pytest.mark.many_kernels
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 30), marks=pytest.mark.slow)])
def test_when_compiled(compiling_device, seeds):
    compare(compiling_device, seeds)
