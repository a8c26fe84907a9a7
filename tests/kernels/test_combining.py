"""Reductions and scans with the user's own functions."""

import numpy as np
import pytest

import hal
from hal import array as xp

ARGMIN = hal.reduction_kernel(
    "argmin",
    "value = x(i, j), place = j;",
    combine="if (b.value < a.value || (b.value == a.value && b.place < a.place)) a = b;",
    identity={"value": np.inf, "place": np.inf},
    index=("i", "j"),
    inputs="x",
)
WELFORD = hal.reduction_kernel(
    "welford",
    "n = 1, mean = x;",
    combine="""
        if (b.n == 0) return;
        const real apart = b.mean - a.mean, share = b.n / (a.n + b.n);
        a.m2 += b.m2 + apart * apart * a.n * share, a.mean += apart * share, a.n += b.n;
    """,
    identity={"n": 0.0, "mean": 0.0, "m2": 0.0},
    finish="variance = m2 / n;",
    inputs="x",
    outputs=("mean", "variance"),
)
# y[k] = scale[k] * y[k - 1] + y, whose steps do not commute. The integers wrap, and so are exact.
RECURRENCE = hal.scan_kernel(
    "recurrence",
    "factor = scale, y = x;",
    combine="a.y = a.y * b.factor + b.y, a.factor *= b.factor;",
    identity={"factor": np.uint32(1), "y": 0},
    inputs=("scale", "x"),
    outputs="y",
)


@pytest.mark.parametrize("shape", [(3, 20_001), (17, 16), (5, 64), (70, 3), (0, 20)])
def test_argmin_takes_the_first_of_ties(compiling_device, random, shape):
    x = random.integers(0, 50, shape).astype(np.int32)
    value, place = (compiling_device.empty(shape[0], dtype) for dtype in (np.int32, np.int64))
    ARGMIN(x=compiling_device.tensor(x), value=value, place=place, axis=1)
    assert (value.numpy().tolist(), place.numpy().tolist()) == (
        x.min(1).tolist(),
        x.argmin(1).tolist(),
    )


def test_reducing_nothing_gives_the_identity(compiling_device):
    value, place = (compiling_device.empty(20, dtype) for dtype in (np.int32, np.int64))
    ARGMIN(x=compiling_device.empty((20, 0), np.int32), value=value, place=place, axis=1)
    assert set(value.numpy().tolist()) == {2**31 - 1}


@pytest.mark.parametrize(
    ("axis", "keepdims"), [(None, False), ((0, -1), True), ((0, 1), False), (1, False)]
)
def test_welford_over_any_axes_has_the_same_bits_everywhere(
    compiling_device, random, axis, keepdims
):
    x = (1000 + random.standard_normal((131, 3, 70))).astype(np.float32)
    exact = x.astype(float).var(axis, keepdims=keepdims)

    def variance(device):
        mean, out = device.empty(exact.shape), device.empty(exact.shape)
        WELFORD(x=device.tensor(x), mean=mean, variance=out, axis=axis)
        return out.numpy()

    np.testing.assert_allclose(ours := variance(compiling_device), exact, rtol=1e-3, atol=1e-3)
    assert ours.tobytes() == variance(compiling_device).tobytes()
    assert ours.tobytes() == variance(hal.device("cpu")).tobytes()


@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 5003), -1), ((3, 7), 1), ((2500, 3), 0), ((2, 0), 1)]
)
def test_scan_keeps_its_operands_in_order(compiling_device, random, shape, axis):
    scale, x = random.integers(0, 2**32, (2, *shape), np.uint32) | 1
    y, expected = compiling_device.empty(shape, np.uint32), x.copy()
    RECURRENCE(scale=compiling_device.tensor(scale), x=compiling_device.tensor(x), y=y, axis=axis)
    lines, factors = np.moveaxis(expected, axis, 0), np.moveaxis(scale, axis, 0)
    for k in range(1, len(lines)):
        lines[k] += factors[k] * lines[k - 1]
    np.testing.assert_array_equal(y, expected)


def test_output_must_have_the_shape_that_is_left(compiling_device):
    x, out = xp.ones((4, 5), device=compiling_device), compiling_device.empty(4)
    with pytest.raises(hal.ShapeError, match=r"\(5,\), but mean has \(4,\)"):
        WELFORD(x=x, mean=out, variance=compiling_device.empty(5), axis=0)
    with pytest.raises(hal.ArgumentError, match="names an axis twice"):
        WELFORD(x=x, mean=out, variance=compiling_device.empty(4), axis=(1, -1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"identity": 0}, "a number for each member"),
        ({"outputs": "other"}, "other is neither in identity nor set by finish"),
        ({"inputs": "axis"}, "rename the argument axis"),
        ({"outputs": ("s", "log"), "combine": "log(0) = 1;"}, "use log in finish"),
    ],
)
def test_bad_definition_is_refused(change, message):
    with pytest.raises(hal.ArgumentError, match=message):
        hal.scan_kernel(
            "bad", "s = 1;", **{"combine": "a.s += b.s;", "identity": {"s": 0}, **change}
        )
