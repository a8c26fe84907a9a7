"""What the fuser makes one kernel of, however it was spelt, and the precision that it keeps."""

import numpy as np
import onnx.parser
import pytest

import hal
from arrays import assert_close, sample
from models import onnx_runtime

CONSTANTS = """{t} one = {{1}}, {t} two = {{2}}, {t} half = {{0.5}}, {t} tiny = {{0.00001}},
    int64[1] last = {{-1}}, int64[3] groups = {{0, 2, -1}}, {t}[2] ones = {{1, 1}},
    {t}[2] zeros = {{0, 0}}, {t}[6, 1] gain = {{1, 2, 3, 4, 5, 6}}"""
CENTRED = "mean = ReduceMean<axes = [-1]>(x) centred = Sub(x, mean)"
SCALED = "variance = ReduceMean<axes = [-1]>(square) safe = Add(variance, tiny) root = Sqrt(safe)"
SPELLINGS = {
    "layer norm": f"{CENTRED} square = Pow(centred, two) {SCALED} y = Div(centred, root)",
    "layer norm by a product": f"""{CENTRED} square = Mul(centred, centred) {SCALED}
        inverse = Reciprocal(root) y = Mul(centred, inverse)""",
    "layer norm as a node": """shape = Shape<start = -1>(x) scale = Expand(two, shape)
        y = LayerNormalization(x, scale)""",
    "RMS norm": f"square = Pow(x, two) {SCALED} unit = Div(x, root) y = Mul(unit, gain)",
    "group norm": """shape = Shape(x) grouped = Reshape(x, groups)
        normal = InstanceNormalization(grouped, ones, zeros) back = Reshape(normal, shape)
        y = Mul(back, gain)""",
    "softmax": "y = Softmax(x)",
    "softmax down a column": "y = Softmax<axis = 1>(x)",
    "softmax in nodes": """top = ReduceMax<axes = [-1]>(x) low = Sub(x, top) e = Exp(low)
        total = ReduceSum(e, last) y = Div(e, total)""",
    "SiLU": "gate = Sigmoid(x) y = Mul(x, gate)",
    "GELU": """a = Div(x, two) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)""",
}


def parsed(body, shape, constants=CONSTANTS):
    text = f"""<ir_version: 8, opset_import: ["": 17]>
        fused (float{list(shape)} x) => (float[] y) <{constants.format(t="float")}> {{ {body} }}"""
    return onnx.parser.parse_model(text)


def in_float16(proto):
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for stored in proto.graph.initializer:
        if (array := onnx.numpy_helper.to_array(stored)).dtype == np.float32:
            stored.CopyFrom(onnx.numpy_helper.from_array(array.astype("f2"), stored.name))
    return proto


def launches(function, x):
    with function._executor.acquire({"x": x}) as plan:
        return sum(len(kernel.launches) for kernel in plan.kernels)


@pytest.mark.many_kernels
@pytest.mark.parametrize("name", SPELLINGS)
def test_it_is_one_launch(compiling_device, random, name):
    x = sample(random, (3, 6, 70))
    proto = parsed(SPELLINGS[name], x.shape)
    function = hal.load(proto, compiling_device)
    assert_close(function.evaluate({"x": x})["y"], onnx_runtime(proto, {"x": x})["y"])
    assert launches(function, x) == 1


@pytest.mark.parametrize("name", ["SiLU", "GELU"])
def test_an_activation_is_an_epilogue(compiling_device, random, name):
    x = sample(random, (70, 6))
    proto = parsed(f"t = MatMul(x, gain) {SPELLINGS[name].replace('(x', '(t')}", x.shape)
    function = hal.load(proto, compiling_device)
    assert_close(function.evaluate({"x": x})["y"], onnx_runtime(proto, {"x": x})["y"])
    assert launches(function, x) == 1


def test_float16_layer_norm_has_squares_beyond_its_range(device):
    proto = in_float16(parsed(SPELLINGS["layer norm"], (1, 4)))
    y = hal.load(proto, device).evaluate({"x": np.float16([[-300, 0, 100, 200]])})["y"]
    np.testing.assert_allclose(y, [[-1.604, 0, 0.535, 1.069]], atol=1e-3)


@pytest.mark.many_kernels
@pytest.mark.parametrize("name", [name for name in SPELLINGS if "norm" in name])
@pytest.mark.parametrize("is_stored", [True, False], ids=["model", "precision"])
def test_no_normalisation_overflows_in_float16(device, random, name, is_stored):
    """It follows a convolution, whose result is float16 either way."""
    x, constants = 300 * sample(random, (2, 1, 6, 9)), CONSTANTS + ", {t}[2, 1, 1, 1] w = {{1, 2}}"
    proto = parsed(f"t = Conv(x, w) {SPELLINGS[name].replace('(x', '(t')}", x.shape, constants)
    expected = onnx_runtime(proto, {"x": x})["y"]
    if is_stored:
        y = hal.load(in_float16(proto), device).evaluate({"x": x.astype("f2")})["y"]
    else:
        y = hal.load(proto, device, precision="float16").evaluate({"x": x})["y"]
    assert_close(y, expected, 2e-3)


def test_precision_keeps_pooled_squares_in_float32(device):
    body = "t = Conv(x, w) s = Mul(t, t) m = AveragePool<kernel_shape = [1, 2]>(s) y = Sqrt(m)"
    proto = parsed(body, (1, 1, 1, 2), "{t}[1, 1, 1, 1] w = {{1}}")
    y = hal.load(proto, device, precision="float16").evaluate({"x": [[[[100, 700]]]]})["y"]
    assert_close(y.ravel(), [500])


def test_a_cast_to_float16_still_rounds(device):
    proto = parsed("a = Add(x, one) b = Cast<to = 10>(a) c = Cast<to = 1>(b) y = Sub(c, one)", [2])
    assert hal.load(proto, device).evaluate({"x": [2048, 1e5]})["y"].tolist() == [2047, np.inf]


def test_each_fused_value_is_rounded_to_float32(device):
    proto = parsed("a = Mul(x, most) y = Floor(a)", [1], "{t} most = {{0.7}}")
    assert hal.load(proto, device).evaluate({"x": [10]})["y"].tolist() == [7]


@pytest.mark.parametrize(
    "ending",
    [
        "y = ReduceSum(wide, last)",
        "p = Mul(x, wide) a = ReduceSum(p, last) b = ReduceSum(wide, last) y = Div(a, b)",
        "p = Add(x, wide) s = Softmax(p) t = Transpose(s) g = MatMul(s, t) y = MatMul(g, wide)",
    ],
)
def test_a_value_that_is_repeated_along_a_row_counts_each_time(device, random, ending):
    body = f"""shape = Shape(x) top = Slice(x, start, end, last) e = Expand(top, shape)
        wide = Exp(e) {ending}"""
    constants = "int64[1] start = {{0}}, int64[1] end = {{1}}, int64[1] last = {{-1}}"
    proto, feeds = parsed(body, (3, 4), constants), {"x": sample(random, (3, 4))}
    assert_close(hal.load(proto, device).evaluate(feeds)["y"], onnx_runtime(proto, feeds)["y"])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("s = Mul(x, x) m = ReduceMean<axes = [1]>(s) y = Sqrt(m)", [100, 700]),
        ("s = Mul(w, w) m = ReduceMean(s) r = Sqrt(m) y = Add(x, r)", [600, 1200]),
        (
            """t = MatMul(x, row) s = Mul(t, t) a = ReduceMean<axes = [0]>(s)
            b = ReduceMin<axes = [1]>(s) c = Min(a, b) y = Sqrt(c)""",
            [100, 100, 500, 500],
        ),
    ],
    ids=["an axis of one", "a constant", "two reductions"],
)
def test_float16_squares_overflow_nowhere(device, body, expected):
    proto = in_float16(parsed(body, (2, 1), "{t}[2] w = {{100, 700}}, {t}[1, 2] row = {{1, 1}}"))
    y = hal.load(proto, device).evaluate({"x": [[100], [700]]})["y"]
    assert_close(y.ravel(), expected)
