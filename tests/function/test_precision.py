"""`hal.load(precision=...)`."""

import numpy as np
import pytest

import hal
from arrays import assert_close, sample
from models import from_text, model, node, onnx_runtime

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


@pytest.mark.many_kernels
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


DENSE = """(float[2, N, 16] x) => (float[2, N, 16] y) {
    ["first"] a = MatMul(x, w)
    b = Relu(a)
    y = MatMul(b, w)
}"""


@pytest.fixture
def dense(random):
    return from_text(DENSE, {"w": sample(random, (16, 16))}), {"x": sample(random, (2, 5, 16))}


def products(function, feeds):
    return [
        step.outputs[0].dtype.name if step.operator.precision == "float32" else "tf32"
        for step in steps(function, feeds)
        if step.operator.name == "conv2d"
    ]


@pytest.mark.parametrize("precision", ["tf32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ["first", "a"])
def test_products_with_weights_are_lowered_unless_they_are_kept(dense, precision, name):
    proto, feeds = dense
    function = hal.load(proto, "reference", precision=precision, keep_float32=[name])
    assert products(function, feeds) == ["float32", precision]


@pytest.mark.many_kernels
@pytest.mark.parametrize("gains", [False, True])
def test_bfloat16_is_used_where_the_device_gains_by_it(device, dense, gains, monkeypatch):
    monkeypatch.setattr(device, "prefers_bfloat16", gains)
    proto, feeds = dense
    function = hal.load(proto, device, precision="bfloat16")
    y = function.evaluate(feeds)["y"]
    assert y.dtype == np.float32
    assert_close(y, onnx_runtime(proto, feeds)["y"], 2**-7 if gains else None)
    assert products(function, feeds) == ["bfloat16"] * 2 * gains


def test_unknown_precision_is_refused_with_the_known_ones(network):
    with pytest.raises(hal.ArgumentError, match="float32, tf32, float16, bfloat16, not 'half'"):
        hal.load(network[0], "reference", precision="half")
    x = hal.device("reference").empty((1, 1, 1, 1))
    with pytest.raises(hal.ArgumentError, match=r'"float32" or "tf32", not .float16'):
        hal.ops.conv2d(x, x, precision="float16")
