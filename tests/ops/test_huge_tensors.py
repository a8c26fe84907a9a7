"""Indices beyond 2^31, in each kind of kernel. These need up to 12 GB."""

import numpy as np
import pytest

import hal
from models import model, node

pytestmark = pytest.mark.slow

SIDE = 46_400
ROWS = [0, SIDE // 2, 2**31 // SIDE, 2**31 // SIDE + 1, SIDE - 1]


@pytest.fixture
def device(compiling_device):
    compiling_device.trim()
    if compiling_device.largest_buffer < 2 * SIDE**2:
        pytest.skip("the device has no buffer so large")
    yield compiling_device
    compiling_device.trim()


def run(device, name, *inputs, **options):
    (kernel := device.kernel(name, *inputs, **options)).run()
    return kernel.outputs[0]


def table(device, dtype):
    """A square whose element (i, j) is down[i] + across[j], with those two."""
    down, across = np.random.default_rng(0).integers(0, 8, (2, SIDE)).astype(dtype)
    return run(device, "add", device.tensor(down[:, None]), device.tensor(across)), down, across


def test_elementwise_movement_and_reduction(device):
    x, down, across = table(device, np.uint8)
    assert x.size > 2**31
    assert np.array_equal(run(device, "reduce_max", x, axes=1).numpy().ravel(), down + across.max())
    assert np.array_equal(run(device, "reduce_min", x.reshape(-1), axes=0), [0])
    taken = run(device, "gather", x, device.tensor(np.array(ROWS)))
    assert np.array_equal(taken, down[ROWS, None] + across)
    flipped = x[::-1].copy()
    for row in ROWS:
        assert np.array_equal(flipped[row], down[::-1][row] + across)
    x[-1, -1:].write(np.uint8([99]))
    assert np.array_equal(run(device, "arg_max", x.reshape(-1), axis=0), [SIDE**2 - 1])


def test_products_and_pooling(device):
    down, across = np.random.default_rng(0).integers(0, 8, (2, SIDE)).astype(np.float16)
    x = hal.ops.matmul(device.tensor(down[:, None]), device.tensor(across[None]))
    image, w = x.reshape(1, 1, SIDE, SIDE), device.tensor(np.ones((2, 1, 1, 2), np.float16))
    sums = hal.ops.conv2d(image, w, stride=(1, 2))
    peaks = run(device, "max_pool2d", image, kernel_size=(1, 8), stride=(1, 8))
    for row in ROWS:
        assert np.array_equal(x[row], line := down[row] * across)
        assert np.array_equal(sums[0, 1, row], line[::2] + line[1::2])
        assert np.array_equal(peaks[0, 0, row], line.reshape(-1, 8).max(1))


def test_model(device):
    nodes = [node("Transpose", "x", "t"), node("Add", "x t", "sums"), node("Relu", "sums")]
    x = np.random.default_rng(0).integers(-8, 8, (SIDE, 1), np.int8)
    y = hal.load(model(nodes, {"x": x.shape}, dtype=3), device).evaluate({"x": x})["y"]
    assert np.array_equal(y[ROWS], np.maximum(x[ROWS] + x.T, 0))
