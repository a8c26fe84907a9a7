"""Nothing that is masked reaches a result, in any form of attention."""

import numpy as np
import pytest

import hal
from arrays import assert_close, sample
from models import fed, from_text, onnx_runtime, run_node

pytestmark = pytest.mark.many_kernels

KEYS, LENGTHS = 300, np.int32([170, 300])
IS_REAL = np.arange(KEYS) < LENGTHS[:, None]
SPELT = """(float[B, 2, Q, 16] q, float[B, 2, K, 16] k, float[B, 2, K, 16] v, float[B, 1, Q, K] m)
    => (float[] y, float[] p) { kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt)
    masked = Add(m, s) p = Softmax(masked) y = MatMul(p, v) }"""


def soiled(x, is_clean):
    """NaN and both infinities take turns among the other keys. Every other one stays finite."""
    dirt = np.resize(np.float32([np.nan, np.inf, -np.inf, 1]), x.shape[2])[:, None]
    return np.where(is_clean[:, None, :, None], x, x * dirt).astype(x.dtype)


def attended(q, k, v, is_seen, scale=0.25):
    scores = q.astype(float) @ k.astype(float).swapaxes(2, 3) * scale
    powers = np.where(is_seen, np.exp(scores), 0)
    return powers @ v.astype(float) / powers.sum(3, keepdims=True).clip(1e-300)


def heads(random, queries):
    return [sample(random, (2, 2, n, 16)) for n in (queries, KEYS, KEYS)]


def result(function, feeds, is_fused):
    with function._executor.evaluation(feeds) as plan:
        names = [step.operator.name for step in plan.graph.steps]
    if function.device.info.backend != "reference":
        assert ("hal_attention" in names) == is_fused
    return function.evaluate(feeds)["y"]


def of_node(device, call, inputs, outputs="y", *, is_fused=True, **attributes):
    proto, feeds = fed(call, inputs, outputs, fixed=True, **attributes)
    return result(hal.load(proto, device), feeds, is_fused)


def joined(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


@pytest.mark.parametrize("queries", [1, pytest.param(21, marks=pytest.mark.slow)])
@pytest.mark.parametrize("outputs", ["y", "y p"], ids=["fused", "unfused"])
def test_spelt_out(device, random, outputs, queries):
    proto, (q, k, v) = from_text(SPELT), heads(random, queries)
    del proto.graph.output[len(outputs.split()) :]
    function = hal.load(proto, device)
    for hidden, is_real in [(-np.inf, IS_REAL), (-3.4e38, IS_REAL[:, ::-1]), (-1e4, IS_REAL)]:
        is_seen = np.tile(is_real[:, None, None], (1, 1, queries, 1))
        feeds = {"q": q, "k": soiled(k, is_real), "v": soiled(v, is_real)}
        feeds["m"] = np.where(is_seen, 0, hidden).astype("f")
        assert_close(result(function, feeds, outputs == "y"), attended(q, k, v, is_seen, 1))


@pytest.mark.parametrize("outputs", ["y", "y _ _ scores"], ids=["fused", "unfused"])
def test_causal_mask_hides_a_value_only_from_earlier_queries(device, random, outputs):
    q, k, v = (sample(random, (2, 2, 40, 16)) for _ in range(3))
    expected = attended(q, k, v, np.tri(40, dtype=bool))
    v[0, 0, 25, :2] = expected[0, 0, 25:, :2] = np.nan, np.inf
    k[1, 1, 30] = expected[1, 1, 30:] = np.nan
    y = of_node(device, "Attention", [q, k, v], outputs, is_fused=outputs == "y", is_causal=1)
    np.testing.assert_allclose(y, expected, 1e-4, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
def test_unused_slots_of_an_outer_cache(device, random, dtype):
    q, k, v = (x.astype(dtype) for x in heads(random, 5))
    lengths = np.int64([170, 0])
    is_real = np.arange(KEYS) < lengths[:, None]
    inputs = [q, soiled(k, is_real), soiled(v, is_real), None, None, None, lengths]
    y = of_node(device, "Attention", inputs, f"y:{dtype}", opset=24)
    expected = attended(q, k, v, is_real[:, None, None])
    np.testing.assert_allclose(y, expected, 0, 5 * np.finfo(dtype).resolution)


@pytest.mark.parametrize("lengths", [LENGTHS, np.int32([0, 7])], ids=["padded", "all padding"])
def test_padding_of_multi_head_attention(device, random, lengths):
    (q, k, v), is_real = heads(random, 5), np.arange(KEYS) < lengths[:, None]
    inputs = [joined(q), soiled(k, is_real), soiled(v, is_real), None, is_real.astype("i")]
    y = of_node(device, "com.microsoft.MultiHeadAttention", inputs, num_heads=2)
    assert_close(y, joined(attended(q, k, v, is_real[:, None, None])))


@pytest.mark.parametrize("smooth", [0, 1], ids=["fused", "unfused"])
def test_unused_slot_of_a_shorter_rows_cache(device, smooth):
    x, past = np.ones((2, 1, 16), "f"), np.ones((2, 1, 3, 16), "f")
    past[0, :, 2] = np.nan
    inputs = [x, x, x, past, past, np.int32([1, 2]), np.int32(3)]
    attributes = {"num_heads": 1, "kv_num_heads": 1, "smooth_softmax": smooth}
    call = "com.microsoft.GroupQueryAttention"
    y = of_node(device, call, inputs, "y k v", is_fused=not smooth, **attributes)
    powers = np.exp(4) * np.array([2, 3])[:, None, None]
    assert_close(y, x * powers / (powers + smooth))


def test_padding_beyond_the_window_spoils_no_later_layer(device, random):
    call = """com.microsoft.GroupQueryAttention
        <num_heads = 1, kv_num_heads = 1, local_window_size = 2>"""
    proto = from_text(f"""(float[2, 6, 16] x, int32[2] last, int32 total) => (float[] z) {{
        y, k, v = {call}(x, x, x, "", "", last, total)
        z, l, w = {call}(y, y, y, "", "", last, total) }}""")
    feeds = {"x": sample(random, (2, 6, 16)), "last": np.int32([1, 5]), "total": np.array(6, "i")}
    z, expected = hal.load(proto, device).evaluate(feeds)["z"], onnx_runtime(proto, feeds)["z"]
    assert_close(z[0, :2], expected[0, :2])
    assert_close(z[1], expected[1])
    assert np.isfinite(z).all()
    assert not z[0, 3:].any()


def test_row_that_a_bias_hides_is_zero_and_a_visible_nan_shows(device, random):
    q, k, v = (sample(random, (1, 4, 16)) for _ in range(3))
    bias = np.zeros((1, 1, 4, 4), "f")
    bias[..., 1, :], q[0, 2] = -np.inf, np.nan
    inputs = [q, k, v, None, None, bias]
    (y,) = of_node(device, "com.microsoft.MultiHeadAttention", inputs, num_heads=1)
    assert not y[1].any()
    assert np.isnan(y).any(1).tolist() == [False, False, True, False]


def test_product_that_is_no_attention_keeps_its_nan(device):
    (y,) = run_node(device, "MatMul", [np.float32([[0, 1]]), np.float32([[np.nan], [1]])])
    assert np.isnan(y).all()


def test_mask_that_is_subtracted(device, random):
    proto, (q, k, v) = from_text(SPELT.replace("Add(m, s)", "Sub(s, m)")), heads(random, 1)
    del proto.graph.output[1:]
    is_seen = IS_REAL[:, None, None]
    feeds = {
        "q": q,
        "k": soiled(k, IS_REAL),
        "v": soiled(v, IS_REAL),
        "m": ~is_seen * np.float32(1e9),
    }
    assert_close(result(hal.load(proto, device), feeds, True), attended(q, k, v, is_seen, 1))


def test_only_key_is_masked(device):
    x = np.full((1, 1, 1, 4), np.nan, "f")
    (y,) = run_node(device, "Attention", [np.ones_like(x), x, x, np.array([[False]])])
    assert not y.any()
