"""The float functions that the `cpu` device has in place of the C library's."""

import numpy as np
import pytest
import torch

import hal

# The floats that are nearest to multiples of a quarter turn are among them.
EDGES = [16367173 * 2.0**72, 16367173 * 2.0**73, 252.89821, 505.79642, np.pi]
EDGES += [0.0, 1.0, np.inf, np.nan, 88.72283, 88.72284, 103.97, 0.347, 0.625, 10.1, 1e-45]


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "erfc", "sin", "cos"]
)
def test_is_within_five_units_in_the_last_place_over_all_floats(name):
    spread = np.arange(0, 2**32, 4099).astype(np.uint32).view(np.float32)
    x = np.concatenate([spread, np.float32(EDGES), -np.float32(EDGES)])
    cpu, exact = hal.device("cpu"), getattr(torch, name)(torch.from_numpy(x).double())
    out = cpu.empty(x.shape)
    hal.portable_kernel(name, f"out = {name}(x);", inputs=("x",))(out=out, x=cpu.tensor(x))
    y, rounded = out.numpy(), exact.float().numpy()
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~finite], rounded[~finite])
    np.testing.assert_array_max_ulp(y[finite], rounded[finite], 5)
    assert (np.signbit(y) == np.signbit(rounded))[finite].all()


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
