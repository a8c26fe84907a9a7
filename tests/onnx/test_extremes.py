"""Values and sizes at which the plain formula overflows, cancels or has nothing to work on."""

import numpy as np
import pytest

import hal
from models import fed, from_text, onnx_runtime, run_node

pytestmark = pytest.mark.many_kernels

SIZES = np.float32([0, 1e-30, 1, 1.8e19, 5e37])[:, None, None]
ROWS = np.float32([3, 4, 0.5]) * SIZES


def norm(x, p):
    return (abs(x) ** p).sum(2, keepdims=True) ** (1 / p)


@pytest.mark.parametrize(
    ("op_type", "attributes", "formula"),
    [
        ("ReduceL2", {"axes": [2]}, lambda x: norm(x, 2)),
        ("GlobalLpPool", {"p": 3}, lambda x: norm(x, 3)),
        ("LpPool", {"kernel_shape": [3]}, lambda x: norm(x, 2)),
        ("LpNormalization", {}, lambda x: x / norm(x, 2).clip(1e-300)),
        ("LpNormalization", {"p": 1}, lambda x: x / norm(x, 1).clip(1e-300)),
        ("ReduceLogSum", {"axes": [2]}, lambda x: np.log(norm(x, 1))),
        (
            "MeanVarianceNormalization",
            {"axes": [2]},
            lambda x: (x - x.mean(2, keepdims=True)) / (x.std(2, keepdims=True) + 1e-9),
        ),
    ],
)
def test_norm_is_finite_wherever_its_result_is(device, op_type, attributes, formula):
    (y,) = run_node(device, op_type, [ROWS], opset=17, **attributes)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(y, formula(ROWS.astype(float)), 1e-5)


def test_norm_keeps_what_is_not_finite(device):
    x = np.float32([[np.inf, 1], [np.nan, 1e30], [5, 12]])
    (y,) = run_node(device, "ReduceL2", [x], opset=17, axes=[1], keepdims=0)
    np.testing.assert_array_equal(y, [np.inf, np.nan, 13])


def test_mean_of_tensors_whose_sum_overflows(device):
    x = np.float32([3e38, 1, -np.inf])
    np.testing.assert_array_equal(*run_node(device, "Mean", [x, x]), x)


def test_mean_of_integers_whose_sum_wraps(device):
    top = 2**63 - 1
    x = np.int64([[top, top, top - 1], [-top, -top, -top], [6, -1, 0], [-6, 1, 0], [2, 2, 2]])
    (y,) = run_node(device, "ReduceMean", [x], "y:int64", opset=17, axes=[1], keepdims=0)
    assert y.tolist() == [top - 1, -top, 1, -1, 2]


def test_selu_near_zero(device):
    x = np.float32([-1.2e-7, -1e-20, -3, 2])
    expected = 1.05070102 * np.where(x < 0, 1.67326319 * np.expm1(x.astype(float)), x)
    np.testing.assert_allclose(*run_node(device, "Selu", [x]), expected, 1e-6)


def test_quantising_divides_in_the_stated_precision(device):
    inputs = [np.float32([2.5004, 7.2]), np.float32(1)]
    results = [run_node(device, "QuantizeLinear", inputs, "y:uint8", precision=k) for k in (1, 10)]
    assert [y.tolist() for (y,) in results] == [[3, 7], [2, 7]]


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_region_far_larger_than_its_image(device, random, mode):
    rois = np.float32([[-200, -150.5, 301, 260], [1, 2, 500.5, 4], [-600, 1, 3, 4]])
    inputs = [random.uniform(1, 2, (1, 2, 5, 6)).astype("f"), rois, np.int64([0, 0, 0])]
    proto, feeds = fed("RoiAlign", inputs, opset=16, mode=mode, output_width=2)
    y = hal.load(proto, device).evaluate(feeds)["y"]
    np.testing.assert_allclose(y, onnx_runtime(proto, feeds)["y"], 1e-3)


QUANTISED = {
    "integers": "q = QuantizeLinear(x, s) n = MatMulInteger(q, w) y = Cast<to = 1>(n)",
    "dynamic": "y = com.microsoft.DynamicQuantizeMatMul(x, w, s)",
    "QDQ": """q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) b = DequantizeLinear(w, s)
        y = MatMul(a, b)""",
    "float16": "b = Cast<to = 1>(w) y = MatMul(x, b)",
}


@pytest.mark.parametrize("form", QUANTISED)
def test_product_as_a_convolution_takes_an_empty_batch(device, form):
    weights = {"w": np.ones((8, 3), np.int8), "s": np.float32(1)}
    proto = from_text(f"(float[B, L, 8] x) => (float[] y) {{ {QUANTISED[form]} }}", weights)
    function = hal.load(proto, device, precision=form if form == "float16" else "float32")
    for lead in [(0, 5), (2, 5), (2, 0)]:
        y = function.evaluate({"x": np.ones((*lead, 8), "f")})["y"]
        np.testing.assert_allclose(y, np.full((*lead, 3), 8, "f"), 1e-6, strict=True)


@pytest.mark.parametrize(("a", "b"), [((2, 0), (0, 3)), ((2, 4), (4, 0))])
def test_integer_product_with_empty_weights(device, a, b):
    (y,) = run_node(device, "MatMulInteger", [np.ones(a, "u1"), np.ones(b, "i1")], "y:int32")
    np.testing.assert_array_equal(y, np.zeros((2, b[1]), "i"), strict=True)


@pytest.mark.parametrize("image", [(0, 4), (4, 0)])
def test_transposed_convolution_of_an_empty_image_is_its_bias(device, image):
    inputs = [np.ones((1, 2, *image), "f"), np.ones((2, 2, 3, 3), "f"), np.float32([5, 7])]
    (y,) = run_node(device, "ConvTranspose", inputs)
    expected = np.broadcast_to(inputs[2][:, None, None], (1, 2, image[0] + 2, image[1] + 2))
    np.testing.assert_array_equal(y, expected, strict=True)
