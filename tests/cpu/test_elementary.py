"""The float functions that the `cpu` device has in place of the C library's."""

import numpy as np
import pytest
import torch

import hal

# The floats that are nearest to multiples of a quarter turn are among them.
EDGES = [16367173 * 2.0**72, 16367173 * 2.0**73, 252.89821, 505.79642, np.pi]
EDGES += [0.0, 1.0, np.inf, np.nan, 88.72283, 88.72284, 103.97, 0.347, 0.625, 10.1, 1e-45]


BOTH = "exp expm1 sinh cosh tanh log log2 log10 log1p asinh acosh atanh atan asin acos"


def computed(name, *operands):
    cpu, names = hal.device("cpu"), "xy"[: len(operands)]
    out = cpu.empty(operands[0].shape, operands[0].dtype)
    kernel = hal.portable_kernel(name, f"out = {name}({', '.join(names)});", inputs=tuple(names))
    kernel(out=out, **dict(zip(names, map(cpu.tensor, operands), strict=True)))
    return out.numpy()


def spread(dtype, count):
    """Floats of every size, and many of a usual size."""
    word, info, random = f"u{np.dtype(dtype).itemsize}", np.finfo(dtype), np.random.default_rng(0)
    edges = [*EDGES, 0.25, 0.75, info.max, info.tiny, info.smallest_subnormal, 1 + info.eps]
    edges = np.array([*edges, np.log(info.max), np.log(info.max) + 0.69], dtype)
    anything = random.integers(0, np.iinfo(word).max, count, word).view(dtype)
    return np.concatenate([edges, -edges, anything, random.normal(0, 1.5, count).astype(dtype)])


def assert_within(units, y, rounded):
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    np.testing.assert_array_max_ulp(y[finite], rounded[finite], units)
    assert (np.signbit(y) == np.signbit(rounded))[finite].all()


def closest(name, *operands):
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(*(x.astype(np.longdouble) for x in operands))
        return exact.astype(operands[0].dtype)


@pytest.mark.parametrize("name", ["erf", "erfc", "sin", "cos", "tan"])
def test_is_within_five_units_in_the_last_place_over_all_floats(name):
    x = spread(np.float32, 500_000)
    exact = getattr(torch, name)(torch.from_numpy(x).double())
    assert_within(5, computed(name, x), exact.float().numpy())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", BOTH.split())
def test_is_within_three_units_in_both_dtypes(name, dtype):
    x = spread(dtype, 200_000)
    assert_within(3, computed(name, x), closest(name, x))


@pytest.mark.parametrize(("name", "units"), [("atan2", 3), ("hypot", 3), ("fmod", 0)])
@pytest.mark.parametrize("dtype", "fd")
def test_a_function_of_two_is_as_close_for_every_pair(name, dtype, units):
    x, y = (one.ravel() for one in np.meshgrid(*[spread(dtype, 200)] * 2))
    assert_within(units, computed(name, x, y), closest(name, x, y))


@pytest.mark.parametrize("dtype", "fd")
def test_the_next_float_is_numpys(dtype):
    x, y = (one.ravel() for one in np.meshgrid(*[spread(dtype, 200)] * 2))
    with np.errstate(all="ignore"):
        assert_within(0, computed("nextafter", x, y), np.nextafter(x, y))


@pytest.mark.parametrize(("name", "base", "dtype", "count"), [
    ("log2", 2, "f", 128), ("log2", 2, "d", 1024), ("log10", 10, "f", 11), ("log10", 10, "d", 23)
])  # fmt: skip
def test_the_logarithm_of_a_power_of_its_base_is_whole(name, base, dtype, count):
    powers = np.array([float(base**k) for k in range(count)], dtype)
    assert computed(name, powers).tolist() == list(range(count))


def test_a_power_is_within_one_unit_and_exact_where_it_can_be(random):
    edges = np.float32([*EDGES, 0.5, 2, 3, 10, 2**24 - 1, 2**24 + 2, 1 + 2**-23, 1 - 2**-24, 3e38])
    spread = np.arange(0, 2**32, 2**21 + 9).astype(np.uint32).view(np.float32)
    x = np.concatenate([edges, -edges, spread])[:, None]
    y = np.concatenate([edges, -edges, random.normal(0, 4, 300).astype("f")])
    cpu, exact = hal.device("cpu"), torch.from_numpy(x).double() ** torch.from_numpy(y).double()
    (kernel := cpu.kernel("pow", cpu.tensor(x), cpu.tensor(y))).run()
    ours, rounded = kernel.outputs[0].numpy(), exact.float().numpy()
    inexact = np.isfinite(rounded) & (rounded != exact.numpy())
    np.testing.assert_array_equal(ours[~inexact], rounded[~inexact])
    np.testing.assert_array_max_ulp(ours[inexact], rounded[inexact], 1)
    assert (np.signbit(ours) == np.signbit(rounded))[~np.isnan(rounded)].all()


def test_the_sigmoid_is_as_close_down_to_the_smallest_normal_float():
    spread = np.arange(0, 2**32, 1031).astype(np.uint32).view(np.float32)
    x = np.concatenate([spread, np.float32(EDGES), -np.float32(EDGES)])
    cpu, exact = hal.device("cpu"), torch.from_numpy(x).double()
    (kernel := cpu.kernel("sigmoid", cpu.tensor(x))).run()
    y = kernel.outputs[0].numpy()
    rounded, tiny = exact.sigmoid().float().numpy(), np.finfo(np.float32).tiny
    np.testing.assert_array_max_ulp(y[rounded >= tiny], rounded[rounded >= tiny], 5)
    np.testing.assert_array_equal(np.isnan(y), np.isnan(x))
    assert ((y >= 0) & (y <= tiny))[rounded < tiny].all()
