"""The operators of quantised files, one at a time."""

import numpy as np
import onnx
import pytest
from ml_dtypes import int4, uint4

import hal
from arrays import assert_close
from filters import Filter
from hal.backend import BFLOAT16
from models import fed, from_text, onnx_runtime, run_node

_random = np.random.default_rng(0)
u8, i8, f = np.uint8, np.int8, np.float32


def x(*shape):
    return _random.normal(0, 0.5, shape).astype(f)


def q(*shape):
    return _random.integers(256, size=shape, dtype=u8)


def w(*shape):
    """Of 7 bits. With more, ONNX Runtime's sums saturate on some processors."""
    return _random.integers(-64, 64, shape, dtype=i8)


def scales(*shape):
    return _random.uniform(0.002, 0.02, shape).astype(f)


def coded(*shape, scale=0.03, zero=120):
    return [q(*shape), f(scale), u8(zero)]


RESULT, BIAS = [f(0.05), u8(110)], _random.integers(-999, 999, 6, dtype=np.int32)
FILTERS, MATRIX = ([one, scales(6), np.zeros(6, i8)] for one in (w(6, 4, 3, 2), w(9, 6)))
PADDED, TOKENS = {"pads": [1, 0, 2, 1]}, np.int32([[3, 1, 4, 1, 5], [2, 6, 5, 0, 0]])
MASK = np.int32(TOKENS > 0)
EXACT = [
    ("MatMulInteger", [q(2, 5, 9), w(9, 6), u8(255)], {}),
    ("MatMulInteger", [q(5, 9), q(9, 6), u8(3), q(6)], {}),
    ("MatMulInteger", [q(2, 5, 9), q(2, 9, 6), u8(3), u8(200)], {}),
    ("ConvInteger", [q(2, 4, 6, 7), q(6, 4, 3, 2), u8(200), u8(9)], PADDED),
    ("ConvInteger", [q(2, 4, 7), q(6, 2, 3), u8(200)], {"group": 2, "pads": [2, 1]}),
    ("ConvInteger", [q(1, 2, 4, 4, 4), q(3, 2, 2, 2, 2), u8(200)], {"pads": [1] * 6}),
]
REQUANTISED = [
    ("QLinearConv", [*coded(2, 4, 6, 7), *FILTERS, *RESULT, BIAS], PADDED),
    ("QLinearMatMul", [*coded(2, 5, 9), *MATRIX, *RESULT], {}),
    *(
        (f"com.microsoft.{name}", *others)
        for name, *others in [
            ("QLinearConv", [*coded(2, 6, 7, 4), *FILTERS, *RESULT], {"channels_last": 1}),
            ("QGemm", [*coded(9, 5), *MATRIX, BIAS, *RESULT], {"transA": 1, "alpha": 0.5}),
            ("QLinearAdd", [*coded(3, 9), *coded(9, zero=7), *RESULT], {}),
            ("QLinearMul", [*coded(3, 9), *coded(3, 1), *RESULT], {}),
            ("QLinearWhere", [q(3, 9) > 99, *coded(3, 9), *coded(9, scale=0.01), *RESULT], {}),
            ("QLinearConcat", [*RESULT, *coded(3, 9), *coded(3, 2, zero=7)], {"axis": -1}),
            ("QLinearAveragePool", [*coded(2, 4, 6, 7), *RESULT], {"kernel_shape": [3, 2]}),
            ("QLinearGlobalAveragePool", [*coded(2, 3, 7, 19), *RESULT], {"channels_last": 1}),
            ("QLinearLeakyRelu", [*coded(3, 9), *RESULT], {"alpha": 0.3}),
            ("QLinearSigmoid", [*coded(3, 9), f(1 / 256), u8(0)], {}),
            ("QLinearSoftmax", [*coded(3, 4, 5), f(1 / 256), u8(0)], {"axis": 1, "opset": 13}),
        ]
    ),
]
EMBEDDING = [q(7, 16), q(9, 16), q(2, 16), q(16), q(16), MASK, *scales(5), *q(5)]
REAL = [
    ("QGemm", [*coded(5, 9), *MATRIX, BIAS], {}),
    ("MatMulIntegerToFloat", [q(2, 5, 9), w(9, 6), f(0.1), scales(6), u8(9), None, x(6)], {}),
    ("DynamicQuantizeMatMul", [x(2, 5, 9), q(9, 6), scales(6), q(6), x(6)], {}),
    ("DynamicQuantizeMatMul", [0 * x(5, 9), w(9, 6), f(0.1), None, x(6)], {}),
    (
        "QAttention",
        [q(2, 5, 16), w(16, 48), x(48), f(0.01), f(0.01), MASK, u8(99), i8(0)],
        {"num_heads": 2},
    ),
    ("QEmbedLayerNormalization", [TOKENS, 1 - MASK, *EMBEDDING], {}),
]


def both(device, call, inputs, outputs, attributes):
    stated = attributes.get("opset")  # An attribute of one operator, and an argument of `fed`.
    others = {name: value for name, value in attributes.items() if name != "opset"}
    proto, feeds = fed(
        call, inputs, outputs, opset=21, fixed="Embed" in call or "NBits" in call, **others
    )
    if stated:
        proto.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", stated))
    ours, theirs = hal.load(proto, device).evaluate(feeds)["y"], onnx_runtime(proto, feeds)["y"]
    assert ours.dtype == theirs.dtype
    return ours, theirs


@pytest.mark.many_kernels
@pytest.mark.parametrize(("call", "inputs", "attributes"), EXACT)
def test_integer_sums_equal_onnx_runtimes(device, call, inputs, attributes):
    np.testing.assert_array_equal(*both(device, call, inputs, "y:int32", attributes))


@pytest.mark.parametrize(("call", "inputs", "attributes"), REQUANTISED)
def test_result_is_onnx_runtimes_but_for_near_ties(call, inputs, attributes):
    ours, theirs = both("reference", call, inputs, "y:uint8", attributes)
    assert len(np.unique(theirs)) > 4
    assert np.abs(ours.astype(int) - theirs).max() <= 1
    assert (ours == theirs).mean() > 0.9


@pytest.mark.parametrize(("name", "inputs", "attributes"), REAL)
def test_float_result_is_onnx_runtimes(name, inputs, attributes):
    outputs = "y mask:int32" if "Embed" in name else "y"
    assert_close(*both("reference", f"com.microsoft.{name}", inputs, outputs, attributes))


def test_lstm_is_that_of_its_dequantised_weights():
    steps, weights, factors = x(4, 2, 5), [w(2, 5, 12), w(2, 3, 12)], [scales(2, 12), scales(2)]
    parameters = [factors[0], np.zeros((2, 12), i8), factors[1], np.zeros(2, i8)]
    stated = {"hidden_size": 3, "direction": "bidirectional"}
    inputs = [steps, *weights, *[None] * 5, *parameters]
    ours, theirs = both("reference", "com.microsoft.DynamicQuantizeLSTM", inputs, "y", stated)
    assert_close(ours, theirs, 0.03)  # It also rounds the activations.
    floats = [(a * b.reshape(2, 1, -1)).mT for a, b in zip(weights, factors, strict=True)]
    assert_close(ours, run_node("reference", "LSTM", [steps, *floats], **stated)[0])


@pytest.mark.many_kernels
@pytest.mark.parametrize("dtype", [u8, i8])
def test_neighbouring_products_at_the_extremes_do_not_saturate(device, dtype):
    a = np.full((3, 64), np.iinfo(dtype).max, dtype)
    a[1] = np.iinfo(dtype).min
    b = np.tile(i8([127, -128]), (64, 9))
    (y,) = run_node(device, "MatMulInteger", [a, b], "y:int32")
    np.testing.assert_array_equal(y, a.astype(int) @ b)


def test_zero_points_may_be_for_each_row_and_each_column():
    a, b, rows, columns = q(5, 9), q(9, 6), q(5), q(6)
    (y,) = run_node("reference", "MatMulInteger", [a, b, rows, columns], "y:int32")
    np.testing.assert_array_equal(y, (a.astype(int) - rows[:, None]) @ (b.astype(int) - columns))


def test_halves_round_to_even_and_a_range_of_nothing_has_a_scale(device):
    (y,) = run_node(device, "QuantizeLinear", [f([-1, 1, 3, 5, 999]), f(2), i8(1)], "y:int8")
    assert y.tolist() == [1, 1, 3, 3, 127]
    outputs = run_node(device, "DynamicQuantizeLinear", [np.zeros(3, f)], "y:uint8 scale z:uint8")
    assert [one.tolist() for one in outputs] == [[0, 0, 0], 1, 0]


def test_im2col_pads_with_a_zero_point(device):
    images, shape = q(1, 2, 4, 5), Filter((), (3, 2), (1, 1), (1, 1), ((1, 0), (2, 1)))
    columns = hal.ops.im2col(device.tensor(images), shape.size, padding=shape.padding, fill=200)
    padded = np.pad(images, [(0, 0), (0, 0), *shape.padding], constant_values=200)
    expected = hal.ops.im2col(hal.device("reference").tensor(padded), shape.size)
    np.testing.assert_array_equal(columns.numpy(), expected.numpy())


@pytest.mark.many_kernels
@pytest.mark.parametrize(
    ("rows", "depth", "block", "bits", "zeros"),
    [
        (1, 150, 32, 4, "packed"),  # Five blocks, of which the last is partly filled.
        (2, 48, 16, 4, None),
        (9, 700, 256, 4, "floats"),
        (3, 96, 32, 8, "packed"),
    ],
)
def test_matmul_n_bits(device, rows, depth, block, bits, zeros):
    blocks = -(-depth // block)
    forms = {"packed": q(7, -(-blocks * bits // 8)), "floats": 16 * scales(7, blocks), None: None}
    inputs = [x(1, rows, depth), q(7, blocks, block * bits // 8), scales(7, blocks), forms[zeros]]
    stated = {"K": depth, "N": 7, "bits": bits, "block_size": block}
    pair = both(device, "com.microsoft.MatMulNBits", [*inputs, None, x(7)], "y", stated)
    assert_close(*pair)


def blocked_layer(rows, depth, columns, block, bits, level, has_zeros=False):
    """A model with stored weights, its input, and its weights as floats."""
    blocks = depth // block
    packed, factors = q(columns, blocks, block * bits // 8), scales(columns, blocks)
    factors = factors.astype(BFLOAT16).astype("f")  # So that they are packed in 16 bits.
    weights = {"packed": packed, "scales": factors}
    levels = np.stack([packed & 15, packed >> 4], -1) if bits == 4 else packed
    zeros = np.full((columns, blocks), 2.0 ** (bits - 1), "f")
    if has_zeros:
        weights["zeros"] = zeros = zeros + _random.integers(-3, 4, zeros.shape).astype("f")
    floats = (levels.reshape(columns, blocks, block) - zeros[..., None]) * factors[..., None]
    graph = f"""(float[n, {depth}] x) => (float[n, {columns}] y) {{
        y = com.microsoft.MatMulNBits <K = {depth}, N = {columns}, bits = {bits},
            block_size = {block}, accuracy_level = {level}> (x, {", ".join(weights)}) }}"""
    return from_text(graph, weights, opset=21), x(rows, depth), floats.reshape(columns, depth).T


@pytest.mark.parametrize(("block", "bits", "has_zeros"), [(32, 4, False), (128, 8, True)])
def test_accuracy_level_4_rounds_each_block_of_the_input(device, block, bits, has_zeros):
    proto, rows, weights = blocked_layer(41, 640, 300, block, bits, 4, has_zeros)
    rows[1] = 0
    blocks = rows.reshape(41, -1, block)
    steps = np.maximum(abs(blocks).max(-1, keepdims=True) / 127, 1e-30)
    expected = (np.rint(blocks * (1 / steps)) * steps).reshape(41, -1) @ weights
    model = hal.load(proto, device)
    for count in (41, 3, 1):
        assert_close(model(rows[:count]), expected[:count])
    assert_close(hal.load(proto, device, keep_float32=["y"])(rows), rows @ weights)


def test_rounding_is_that_of_onnx_runtime():
    proto, rows, weights = blocked_layer(5, 640, 64, 32, 4, 4)
    theirs = onnx_runtime(proto, {"x": rows})["y"]
    distance = np.linalg.norm(hal.load(proto, "reference")(rows) - theirs)
    assert distance < 0.1 * np.linalg.norm(rows @ weights - theirs)


@pytest.mark.parametrize("level", [0, 4])
def test_a_rows_bits_do_not_depend_on_the_other_rows(level):
    proto, rows, weights = blocked_layer(70, 640, 300, 32, 4, level)
    rows[5, 3], rows[6, 0] = np.nan, np.inf
    model = hal.load(proto, "cpu")
    together = model(rows)
    assert np.isfinite(together).all(axis=1).tolist() == [k not in (5, 6) for k in range(70)]
    for count in (1, 2, 3, 7, 9):
        np.testing.assert_array_equal(model(rows[-count:]), together[-count:])
    if not level:
        assert_close(together[7:], rows[7:] @ weights)


@pytest.mark.parametrize(("dtype", "axis"), [(u8, 1), (uint4, 1), (int4, 1), (int4, 0)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_block_quantized(dtype, axis, has_zeros):
    blocks = (3, 48) if axis == 0 else (40, 3)
    data, zeros = q(40, 24 if dtype is u8 else 48), q(*((40, 2) if dtype is u8 else blocks))
    if dtype is not u8:
        data, zeros = ((one % 16).view(dtype) for one in (data, zeros))
    graph = f"""(int64[2, 3] x) => (float[2, 3, 48] y) {{
        y = com.microsoft.GatherBlockQuantized <block_size = 16, quantize_axis = {axis}> (
            data, x, scales{", zeros" * has_zeros})
    }}"""
    proto = from_text(graph, {"data": data, "scales": scales(*blocks), "zeros": zeros}, opset=21)
    feeds = {"x": np.array([[0, 39, -1], [17, 16, 15]])}
    assert_close(hal.load(proto, "reference").evaluate(feeds)["y"], onnx_runtime(proto, feeds)["y"])


@pytest.mark.parametrize("is_external", [False, True])
def test_an_odd_number_of_int4_weights_in_blocks(tmp_path, is_external):
    levels, factors = _random.integers(-8, 8, (5, 3)), scales(3, 3)
    graph = """(float[2, 5] x) => (float[2, 3] y) {
        w = DequantizeLinear <axis = 0, block_size = 2> (levels, factors)
        y = MatMul(x, w)
    }"""
    proto = from_text(graph, {"levels": levels.astype(int4), "factors": factors})
    onnx.save(
        proto, path := tmp_path / "m.onnx", save_as_external_data=is_external, size_threshold=0
    )
    y = hal.load(path, "reference").evaluate({"x": (rows := x(2, 5))})["y"]
    assert_close(y, rows @ (levels * factors.repeat(2, 0)[:5]))


def test_arithmetic_on_int4_is_refused_by_name():
    graph = "(int4[2] x) => (int4[2] y) { y = Add(x, x) }"
    with pytest.raises(hal.UnsupportedError, match="INT4"):
        hal.load(from_text(graph), "reference")


def test_scales_of_the_wrong_length_are_named():
    with pytest.raises(hal.ShapeError, match=r"scales and zero points need the shape \(9,\)"):
        run_node("reference", "DequantizeLinear", [q(3, 9), scales(3)])
