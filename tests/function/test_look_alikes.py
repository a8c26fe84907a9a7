"""Nodes and models that resemble others, and must not be taken for them."""

import os

import numpy as np
import onnx
import pytest

import hal
from arrays import assert_close, sample
from models import from_text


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
