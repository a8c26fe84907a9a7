"""Hypothesis strategies for tensors, and the checks that go with them."""

import numpy as np
from hypothesis import strategies as st

FLOATS = st.sampled_from(["float32", "float16", "float64"])
DTYPES = st.sampled_from(["float32", "float16", "float64", "uint8", "int16", "int64", "bool"])
ARRANGEMENTS = st.sampled_from(["dense", "channels_last", "transposed", "gapped", "reversed"])
SEEDS = st.integers(0, 2**16).map(np.random.default_rng)

# Of the largest exact value: a few roundings of the result, or a long sum's in float32.
TOLERANCES = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-13}


def sample(random, shape, dtype="float32"):
    if np.dtype(dtype).kind == "f":
        return np.asarray(random.standard_normal(shape)).astype(dtype)
    return np.asarray(random.integers(0, 2 if dtype == "bool" else 100, shape)).astype(dtype)


def arranged(device, array, arrangement):
    """A tensor equal to `array`, whose elements lie in memory as `arrangement` says."""
    if arrangement == "dense" or not array.ndim:
        return device.tensor(np.array(array, order="C"))
    if arrangement == "gapped":
        return device.tensor(np.repeat(array, 2, axis=-1))[..., 1::2]
    if arrangement == "reversed":
        backwards = (slice(None, None, -1),) * array.ndim
        return device.tensor(array[backwards].copy())[backwards]
    axes = list(range(array.ndim))
    order = axes[::-1] if arrangement == "transposed" else axes[:1] + axes[2:] + axes[1:2]
    return device.tensor(array.transpose(order).copy()).transpose(np.argsort(order))


def assert_close(actual, exact, tolerance=None):
    """For results of one scale, however small. A fault in a far smaller element would not show."""
    actual, exact = np.asarray(actual), np.asarray(exact)
    tolerance = tolerance or TOLERANCES[actual.dtype.name]
    assert actual.shape == exact.shape
    scale = np.abs(exact[np.isfinite(exact)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(float), exact, rtol=0, atol=tolerance * scale)
