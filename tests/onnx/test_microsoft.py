"""The operators that ONNX Runtime's optimiser writes, against ONNX Runtime."""

import numpy as np
import pytest

import hal
from models import fed, onnx_runtime, run_node

_random = np.random.default_rng(0)


def x(*shape):
    return _random.normal(0, 0.5, shape).astype("f")


def ints(*values):
    return np.int32(values)


def heads(count, shared=None, **others):
    return {"num_heads": count, **({"kv_num_heads": shared} if shared else {}), **others}


ROWS, ANGLES = x(2, 5, 16), x(12, 8)
TABLES, PADDED = [np.cos(ANGLES), np.sin(ANGLES)], ints([1, 1, 1, 1, 1], [1, 1, 1, 0, 0])
QKV = [ROWS, x(2, 5, 16), x(2, 5, 16)]
PROMPT = [x(2, 5, 64), x(2, 5, 32), x(2, 5, 32)]
TOKEN, PAST = [one[:, :1] for one in PROMPT], [x(2, 2, 6, 16), x(2, 2, 6, 16)]
RAGGED = [one * (np.arange(6)[:, None] < ints(6, 3)[:, None, None, None]) for one in PAST]
EMBEDDED = [ints([3, 1, 4, 1, 5], [2, 6, 5, 0, 0]), 1 - PADDED, x(7, 16), x(9, 16), x(2, 16)]
CASES = [
    ("FusedConv", [x(1, 3, 6, 6), x(4, 3, 3, 3), x(4), x(1, 4, 4, 4)], "y", {"activation": "Relu"}),
    (
        "FusedConv",
        [x(1, 3, 6), x(4, 3, 3)],
        "y",
        {"activation": "Clip", "activation_params": [0.0, 0.5]},
    ),
    (
        "FusedGemm",
        [x(3, 4), x(5, 4), x(5)],
        "y",
        {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3},
    ),
    ("FusedMatMul", [x(2, 4, 3), x(2, 5, 4)], "y", {"transA": 1, "transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [x(3, 2, 4), x(4, 2, 5)], "y", {"transBatchA": 1, "transBatchB": 1}),
    ("Gelu", [ROWS], "y", {}),
    ("BiasGelu", [ROWS, x(16)], "y", {}),
    ("FastGelu", [ROWS, x(16)], "y", {}),
    ("QuickGelu", [ROWS], "y", {"alpha": 1.5}),
    ("SkipLayerNormalization", [*QKV[:2], x(16), x(16), x(16)], "y _ _ sum", {}),
    ("SkipSimplifiedLayerNormalization", [ROWS, x(5, 16), x(16)], "y _ _ sum", {"epsilon": 0.1}),
    (
        "EmbedLayerNormalization",
        [*EMBEDDED, x(16), x(16), PADDED],
        "y count:int32 sum",
        {"fixed": True},
    ),
    ("RotaryEmbedding", [x(2, 5, 32), [3], *TABLES], "y", {}),
    ("RotaryEmbedding", [x(2, 3, 5, 16), PADDED.cumsum(1), *TABLES], "y", {"interleaved": 1}),
    ("RotaryEmbedding", [x(2, 5, 48), [0], *TABLES], "y", heads(2, rotary_embedding_dim=16)),
    ("Attention", [ROWS, x(16, 48), x(48), PADDED], "y", heads(2)),
    ("Attention", [ROWS, x(16, 48), x(48), ints(5, 3)], "y", heads(4, scale=0.3)),
    ("Attention", [ROWS, x(16, 48), x(48), ints(5, 4, 1, 0)], "y", heads(4)),
    (
        "Attention",
        [ROWS, x(16, 40), x(40), None, None, x(1, 2, 5, 5)],
        "y",
        heads(2, qkv_hidden_sizes=[16, 16, 8]),
    ),
    (
        "Attention",
        [ROWS, x(16, 48), x(48), None, x(2, 2, 2, 3, 8)],
        "y present",
        heads(2, unidirectional=1),
    ),
    ("MultiHeadAttention", [*QKV, x(48), PADDED, x(2, 2, 5, 5)], "y", heads(2)),
    ("MultiHeadAttention", [ROWS, x(2, 2, 7, 8), x(2, 2, 7, 8)], "y", heads(2)),
    (
        "MultiHeadAttention",
        [*QKV, None, None, None, x(2, 2, 3, 8), x(2, 2, 3, 8)],
        "y k v",
        heads(2, unidirectional=1),
    ),
    ("GroupQueryAttention", [*PROMPT, None, None, ints(4, 4), np.int32(5)], "y k v", heads(4, 2)),
    (
        "GroupQueryAttention",
        [x(2, 5, 128), None, None, None, None, ints(4, 4), np.int32(5), *TABLES],
        "y k v",
        heads(4, 2, do_rotary=1, softcap=2.0),
    ),
    (
        "GroupQueryAttention",
        [*TOKEN, *PAST, ints(6, 6), np.int32(7), *TABLES],
        "y k v",
        heads(4, 2, do_rotary=1, rotary_interleaved=1, local_window_size=3),
    ),
    (
        "GroupQueryAttention",
        [*TOKEN, *RAGGED, ints(6, 3), np.int32(7), *TABLES],
        "y k v",
        heads(4, 2, do_rotary=1),
    ),
    (
        "GroupQueryAttention",
        [*TOKEN, *PAST, ints(6, 6), np.int32(7), *[None] * 4, x(4)],
        "y k v",
        heads(4, 2),
    ),
    (
        "FusedGemm",
        [x(3, 4), x(4, 5)],
        "y",
        {"activation": "HardSigmoid", "activation_alpha": 0.4, "activation_beta": 0.1},
    ),
    *(
        (
            "GroupQueryAttention",
            [x(2, n, 64), x(2, 0, 32), x(2, 0, 32), *PAST, ints(5, 5), np.int32(6), *TABLES],
            "y k v",
            heads(4, 2, do_rotary=1),
        )
        for n in (6, 1)  # It shares another layer's cache.
    ),
]


def assert_as_onnx_runtime(device, proto, feeds):
    expected = onnx_runtime(proto, feeds)
    for name, y in hal.load(proto, device).evaluate(feeds).items():
        np.testing.assert_allclose(y, expected[name], 1e-4, 1e-5, strict=True, err_msg=name)


@pytest.mark.many_kernels
@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_fused_operator(device, case):
    op_type, inputs, outputs, attributes = case
    assert_as_onnx_runtime(device, *fed(f"com.microsoft.{op_type}", inputs, outputs, **attributes))


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_norm_in_the_default_domain_before_its_opset(device, op_type):
    assert_as_onnx_runtime(device, *fed(op_type, [ROWS, x(5, 16)], opset=12, axis=1, epsilon=0.1))


@pytest.mark.many_kernels
def test_max_roi_pool_which_has_no_node_case(device):
    boxes = np.float32([[0, 0, 0, 11, 9], [1, 3, 2, 7, 15], [1, 40, 40, 50, 50]])
    attributes = {"pooled_shape": [2, 3], "spatial_scale": 0.5, "opset": 17}
    assert_as_onnx_runtime(device, *fed("MaxRoiPool", [x(2, 3, 8, 8), boxes], **attributes))


def test_what_is_not_covered_is_refused_by_name():
    proto, feeds = fed("com.microsoft.Attention", [ROWS, x(16, 48)], **heads(2, do_rotary=1))
    with pytest.raises(hal.UnsupportedError, match="do_rotary"):
        hal.load(proto, "reference").evaluate(feeds)


BYTES, ONE, ZERO = _random.integers(256, size=(1, 2, 5, 6), dtype="u1"), np.float32(1), np.uint8(0)
GROUPED = [*PROMPT, None, None, ints(4, 4), np.int32(5)]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("GroupQueryAttention", [*GROUPED, *[None] * 7, x(16)], heads(4, 2), "k_norm_weight"),
        ("GroupQueryAttention", GROUPED, heads(4, 2, causal=0, local_window_size=2), "causal=1"),
        ("MultiHeadAttention", [*QKV, None, None, None, x(2, 2, 3, 8)], heads(2), "past_value"),
        ("QGemm", [*[BYTES[0, 0, :, :5], ONE, ZERO] * 2, None, ONE], {}, "y_zero_point"),
        ("QLinearSigmoid", [BYTES, ONE, ZERO, ONE, ZERO, ONE], {}, "input 5"),
        ("RotaryEmbedding", [x(2, 5, 32), [3], *TABLES], {"scale": 2.0}, "scale=2"),
        ("RotaryEmbedding", [ROWS, [3], *TABLES], heads(1, rotary_embedding_dim=8), "8 columns"),
        ("FusedGemm", [x(3, 4), x(4, 5)], {"activation": "Elu", "activation_beta": 2.0}, "Elu"),
    ],
)
def test_what_would_be_ignored_is_refused(op_type, inputs, attributes, message):
    with pytest.raises(hal.HalError, match=message):
        run_node("reference", f"com.microsoft.{op_type}", inputs, **attributes)


def test_lone_second_parameter_of_an_activation():
    a, b, stated = x(3, 4), x(4, 5), {"activation": "HardSigmoid", "activation_beta": 0.1}
    (y,) = run_node("reference", "com.microsoft.FusedGemm", [a, b], **stated)
    np.testing.assert_allclose(y, (0.2 * a @ b + 0.1).clip(0, 1), atol=1e-6)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_quantised_pool_counts_what_ceil_mode_adds(device, channels_last):
    attributes = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    attributes |= {"count_include_pad": 1, "channels_last": channels_last}
    inputs = [BYTES, ONE, ZERO, ONE, ZERO]
    proto, feeds = fed("com.microsoft.QLinearAveragePool", inputs, "y:uint8", **attributes)
    assert_as_onnx_runtime(device, proto, feeds)


def test_block_gather_gives_zeros_out_of_range(device):
    data = _random.integers(256, size=(3, 16), dtype="u1")
    inputs = [data, np.int64([2, 3, -1, -4]), x(3, 2)]
    proto, feeds = fed("com.microsoft.GatherBlockQuantized", inputs, block_size=16)
    y = hal.load(proto, device).evaluate(feeds)["y"]
    assert y.any(1).tolist() == [True, False, True, False]
    assert_as_onnx_runtime(device, proto, feeds)


@pytest.mark.parametrize("bias", [None, x(3)])
def test_empty_packed_weights_leave_the_bias(device, bias):
    inputs = [ROWS, np.zeros((0, 1, 8), "u1"), x(0), None, None, bias]
    assert_as_onnx_runtime(
        device, *fed("com.microsoft.MatMulNBits", inputs, K=16, N=3, block_size=16, fixed=True)
    )
