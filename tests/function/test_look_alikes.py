"""Nodes and models that resemble others, and must not be taken for them."""

import os

import numpy as np
import onnx
import pytest

import hal
from arrays import assert_close, sample
from models import from_text, onnx_runtime


def test_weights_shared_by_two_nodes_take_two_folds(device, random):
    proto = from_text(
        """(float[1, 2, 3, 3] x) => (float[] y, float[] z, float[] same) {
        a = Conv(x, w) y = BatchNormalization<epsilon = 0.0>(a, gain, zeros, zeros, ones)
        b = Conv(x, w) z = BatchNormalization<epsilon = 0.0>(b, ones, gain, zeros, ones)
        same = Identity(w) }""",
        {"w": (w := sample(random, (2, 2, 1, 1))), "gain": (gain := np.float32([2, 5]))}
        | {"zeros": np.zeros(2, "f"), "ones": np.ones(2, "f")},
    )
    y, z, same = (
        hal.load(proto, device).evaluate({"x": (x := sample(random, (1, 2, 3, 3)))}).values()
    )
    plain = np.einsum("oi,nihw->nohw", w[..., 0, 0], x)
    assert_close(y, plain * gain[:, None, None])
    assert_close(z, plain + gain[:, None, None])
    np.testing.assert_array_equal(same, w)


@pytest.mark.parametrize(
    ("axis", "keepdims", "gain_shape"), [(0, 1, (6,)), (1, 0, (6,)), (1, 1, (6, 1))]
)
def test_normalisation_along_other_axes(device, random, axis, keepdims, gain_shape):
    x, gain = sample(random, (6, 6)), sample(random, gain_shape)
    text = f"""(float[6, 6] x) => (float[] y) <int64[1] axes = {{{axis}}}> {{
        squares = Mul(x, x) mean = ReduceMean<keepdims = {keepdims}>(squares, axes)
        root = Sqrt(mean) unit = Div(x, root) y = Mul(unit, gain) }}"""
    y = hal.load(from_text(text, {"gain": gain}), device).evaluate({"x": x})["y"]
    assert_close(y, x / np.sqrt((x * x).mean(axis, keepdims=bool(keepdims))) * gain)


@pytest.mark.parametrize(("through", "expected"), [(10, 2052), (6, 2051), (9, 1)])
def test_chain_of_casts_keeps_its_rounding(device, through, expected):
    text = f"(float x) => (float y) {{ a = Cast<to = {through}>(x) y = Cast<to = 1>(a) }}"
    assert hal.load(from_text(text), device).evaluate({"x": 2051.5})["y"] == expected


def test_file_replaced_at_the_same_path_size_and_date(device, tmp_path):
    path, sizes = tmp_path / "model.onnx", set()
    for w, scalar, slope in [(1, 1, 0.5), (2, 1, 0.5), (2, 3, 0.5), (2, 3, 0.25)]:
        body = f"a = MatMul(x, w) b = Mul(a, scalar) y = LeakyRelu<alpha = {slope}>(b)"
        weights = {"w": np.full((4, 4), w, "f"), "scalar": np.float32(scalar)}
        onnx.save(from_text(f"(float[4] x) => (float[] y) {{ {body} }}", weights), path)
        os.utime(path, (0, 0))
        sizes.add(path.stat().st_size)
        assert hal.load(path, device).evaluate({"x": [-1] * 4})["y"][0] == -4 * w * scalar * slope
    assert len(sizes) == 1


LOOK_ALIKES = {
    "copies of one tensor in two orders": (
        """(float[1, 2, 2, 2, 2] x) => (float[16] a, float[1, 4, 2, 2] b, float[1, 8, 2, 1] c)
        <int64[1] flat = {16}, int64[4] image = {1, 4, 2, 2}, int64[4] tall = {1, 8, 2, 1}> {
        t = Transpose<perm = [0, 4, 3, 1, 2]>(x)
        a = Reshape(t, flat) b = Reshape(t, image) c = Reshape(t, tall) }""",
        {"x": np.arange(16, dtype="f").reshape(1, 2, 2, 2, 2)},
    ),
    "a scale that is dequantised itself": (
        """(int8[4, 4] q, int8[4] coarse) => (float[4] y) <float half = {0.5}> {
        scale = DequantizeLinear(coarse, half) x = DequantizeLinear<axis = 0>(q, scale)
        y = MatMul(x, scale) }""",
        {"q": np.arange(16, dtype="i1").reshape(4, 4), "coarse": np.int8([2, 4, 6, 8])},
    ),
    "attention whose queries are divided in integers": (
        """(int32[1, 2] q, int32[2, 2] k, float[2, 1] v) => (float[1, 1] y) <int32 two = {2}> {
        halved = Div(q, two) scores = MatMul(halved, k) real = Cast<to = 1>(scores)
        shares = Softmax(real) y = MatMul(shares, v) }""",
        {"q": np.int32([[1, 1]]), "k": np.int32([[4, 0], [4, 0]]), "v": np.float32([[1], [0]])},
    ),
    "a sum of integer scores, which is no mask": (
        """(int32[1, 2] q, int32[2, 2] k, float[2, 1] v) => (float[1, 1] y, float[1, 2] shares)
        <int32 one = {1}> { product = MatMul(q, k) scores = Add(product, one)
        real = Cast<to = 1>(scores) shares = Softmax(real) y = MatMul(shares, v) }""",
        {"q": np.int32([[1, 1]]), "k": np.int32([[1, 0], [1, 0]]), "v": np.float32([[1], [0]])},
    ),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_pattern_gives_onnx_runtimes_answer(device, name):
    text, feeds = LOOK_ALIKES[name]
    expected = onnx_runtime(proto := from_text(text), feeds)
    for output, y in hal.load(proto, device).evaluate(feeds).items():
        assert_close(y, expected[output])


def test_dequantised_product_too_long_for_int32(device):
    text = """(uint8[1, 34000] q) => (float[1, 2] y) <float one = {1}> {
        x = DequantizeLinear(q, one) w = DequantizeLinear(levels, one) y = MatMul(x, w) }"""
    model = hal.load(from_text(text, {"levels": np.full((34000, 2), 255, "u1")}), device)
    # A wrapped sum is negative. The tolerance is for adding so many equal terms in float32.
    np.testing.assert_allclose(model(np.full((1, 34000), 255, "u1")), 34000 * 255**2, rtol=1e-3)


@pytest.mark.parametrize(
    ("there", "back"),
    [((0.5, 0), (1, 0)), ((0.5, 0), (0.5, 10)), ((-0.5, 128), (-0.5, 128)), ((0, 0), (0, 0))],
)
def test_kept_node_is_rescaled_where_its_two_quantisations_differ(device, there, back):
    text = """(float[4] x) => (float[4] y) {
        h = Relu(x) q = QuantizeLinear(h, s, z) y = DequantizeLinear(q, s2, z2) }"""
    weights = {"s": np.float32(there[0]), "s2": np.float32(back[0])}
    proto = from_text(text, weights | {"z": np.uint8(there[1]), "z2": np.uint8(back[1])})
    found = hal.load(proto, device, keep_float32=["h"])(x := np.arange(4, dtype="f"))
    assert found.tolist() == onnx_runtime(proto, {"x": x})["y"].tolist()


@pytest.mark.parametrize("exact", ["Cast<to = 1>(x)", "DequantizeLinear(x, one)"])
def test_exact_values_round_their_ties_to_even(device, exact):
    text = f"""(uint8[3] x) => (uint8[3] y) <float one = {{1}}, float scale = {{14}}> {{
        h = {exact} y = QuantizeLinear(h, scale) }}"""
    assert hal.load(from_text(text), device)(np.uint8([91, 175, 203])).tolist() == [6, 12, 14]


def test_constant_beyond_float16_is_not_lowered(device):
    text = """(float[1, 2] x) => (float[1, 2] y) <float large = {65536}> {
        h = MatMul(x, w) y = Div(h, large) }"""
    model = hal.load(from_text(text, {"w": np.eye(2, dtype="f")}), device, precision="float16")
    assert model(np.float32([[32768, 1024]])).tolist() == [[0.5, 1 / 64]]
