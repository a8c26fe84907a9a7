"""`hal.load(precision=...)`."""

import numpy as np
import pytest

import hal
from arrays import assert_close, sample
from models import model, node, onnx_runtime

NODES = [
    node("Conv", "x w", "a", pads=[1] * 4),
    node("Relu", "a", "b"),
    node("MaxPool", "b", "c", kernel_shape=[2, 2]),
    node("Transpose", "c", "d", perm=[0, 1, 3, 2]),
    node("InstanceNormalization", "d scale scale", "e"),
    node("Conv", "e w", "f", pads=[1] * 4),
    node("Add", "f c"),
]


@pytest.fixture
def network(random):
    weights = {"w": sample(random, (4, 4, 3, 3)), "scale": sample(random, 4)}
    # The variance is far beyond float16.
    return model(NODES, {"x": (2, 4, 7, 7)}, "y b", weights), {
        "x": 300 * sample(random, (2, 4, 7, 7))
    }


def steps(function, feeds):
    with function._executor.acquire(feeds) as plan:
        return plan.graph.steps


@pytest.mark.slow_on_pocl
def test_float16_keeps_the_models_interface_and_its_statistics_in_float32(device, network):
    proto, feeds = network
    function, expected = hal.load(proto, device, precision="float16"), onnx_runtime(proto, feeds)
    for name, y in function.evaluate(feeds).items():
        assert y.dtype == np.float32
        assert_close(y, expected[name], 2e-3)
    dtypes = {step.operator.name: step.outputs[0].dtype for step in steps(function, feeds)}
    assert dtypes["conv2d"] == dtypes["max_pool2d"] == np.float16
    assert dtypes["hal_row_fusion"] == np.float16  # The next convolution's image.
    assert function.read("c").dtype == np.float32


def test_tf32_is_a_permission_for_convolutions(device, network):
    proto, feeds = network
    function = hal.load(proto, device, precision="tf32")
    assert_close(function.evaluate(feeds)["y"], onnx_runtime(proto, feeds)["y"], 2e-3)
    operators = [step.operator for step in steps(function, feeds)]
    assert [one.precision for one in operators if one.name == "conv2d"] == ["tf32", "tf32"]


def test_unknown_precision_is_refused_with_the_known_ones(network):
    with pytest.raises(hal.ArgumentError, match="float32, tf32, float16, not 'half'"):
        hal.load(network[0], "reference", precision="half")
    x = hal.device("reference").empty((1, 1, 1, 1))
    with pytest.raises(hal.ArgumentError, match=r'"float32" or "tf32", not .float16'):
        hal.ops.conv2d(x, x, precision="float16")
