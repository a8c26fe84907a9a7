"""bfloat16 as a dtype."""

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

import hal
from arrays import arranged, assert_close, sample
from hal.cli import main
from hal.core.dispatch import build_first
from models import from_text

ROUNDING = 2**-8
NETWORK = """(bfloat16[N, 6, 5, 5] x) => (bfloat16[N, 3] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, w)
    b = Tanh(a)
    c = Flatten(b)
    d = LayerNormalization(c, scale)
    e = MatMul(d, head)
    y = Softmax(e)
}"""


@pytest.fixture
def network(random):
    shapes = {"w": (4, 6, 3, 3), "scale": 100, "head": (100, 3), "x": (2, 6, 5, 5)}
    arrays = {name: (sample(random, shape) / 4).astype(bfloat16) for name, shape in shapes.items()}
    return arrays.pop("x"), arrays


@pytest.mark.many_kernels
def test_model_is_near_its_float32_twin(device, network):
    x, weights = network
    y = hal.load(from_text(NETWORK, weights), device).evaluate({"x": x})["y"]
    twin = from_text(
        NETWORK.replace("bfloat16", "float"), {k: w.astype("f") for k, w in weights.items()}
    )
    assert y.dtype == bfloat16
    assert_close(y, hal.load(twin, "reference").evaluate({"x": x.astype("f")})["y"], 4 * ROUNDING)


def test_files_and_recordings_keep_it(network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, weights = network
    onnx.save(from_text(NETWORK, weights), "m.onnx")
    np.save("x.npy", x.astype("f"))
    assert (
        main(["run", "m.onnx", "--input", "x.npy", "--output", "y.npz", "--device", "reference"])
        == 0
    )
    expected = hal.load("m.onnx", "reference").evaluate({"x": x})["y"]
    np.testing.assert_array_equal(np.load("y.npz")["y"].view(bfloat16), expected)
    np.save("x.npy", x)
    assert (
        main(
            ["compare", "m.onnx", "--input", "x.npy", "--save", "run.npz", "--device", "reference"]
        )
        == 0
    )
    assert main(["compare", "m.onnx", "--against", "run.npz", "--device", "cpu"]) == 0


def test_arithmetic_keeps_it_and_sums_in_float32(device):
    x = hal.array.asarray(np.full(4096, 1e30, bfloat16), device=device)
    total = (x * 0.5 + x).sum()
    assert total.dtype == bfloat16
    assert float(total) == pytest.approx(6144e30, rel=3 * ROUNDING)
    others = {"int8": bfloat16, "float16": "float32", "float32": "float32", "int32": "float64"}
    assert {name: hal.array.result_type(x, name) for name in others} == others


def test_a_users_kernel_sees_floats(compiling_device):
    triple = hal.portable_kernel("triple", "out = 3 * x + k;", inputs=("x",), scalars=("k",))
    x = compiling_device.tensor(np.array([1, 257, -np.inf], bfloat16))
    triple(out=(y := compiling_device.empty(3, "bfloat16")), x=x, k=bfloat16(1))
    assert y.numpy().tolist() == [4, 768, -np.inf]


@pytest.mark.parametrize(("channels", "size", "groups"), [(32, 1, 1), (6, 3, 1), (40, 3, 2)])
def test_pairs_on_the_cpu(random, channels, size, groups):
    cpu, shapes = hal.device("cpu"), [(2, channels, 7, 9), (70, channels // groups, size, size)]
    x, w = (sample(random, shape).astype(bfloat16) for shape in shapes)
    options = {"groups": groups, "padding": size // 2}
    y = hal.ops.conv2d(
        arranged(cpu, x, "channels_last"), cpu.tensor(w), algorithm="pairs", **options
    )
    wide = (hal.device("reference").tensor(one.astype(float)) for one in (x, w))
    assert_close(y.numpy(), hal.ops.conv2d(*wide, **options).numpy(), ROUNDING)


def test_a_plugins_kernel_is_not_handed_it():
    cpu = hal.device("cpu")
    x = cpu.empty(3, bfloat16)
    problem = hal.backend.Problem(cpu.registry.operators["relu"](), (x,), (x,))
    candidate = hal.backend.Candidate(operator="relu", name="old", build=None)
    with pytest.raises(hal.UnsupportedError, match="old declines: it does not take bfloat16"):
        build_first(problem, [candidate])
