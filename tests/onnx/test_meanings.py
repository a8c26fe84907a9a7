"""ONNX's meanings where other runtimes have got them wrong, or where the standard is silent."""

import numpy as np
import onnx
import pytest

import hal
from models import evaluate, node

NAN, INF = np.nan, np.inf
HALVING = {"kernel_shape": [2], "strides": [2]}


def signal(values):
    return np.float32(values).reshape(1, 1, -1)


@pytest.mark.parametrize(
    ("op_type", "x", "w", "attributes", "expected"),
    [
        (
            "AveragePool",
            [1, 2, 3, 4, 5],
            None,
            {**HALVING, "ceil_mode": 1, "count_include_pad": 1},
            [1.5, 3.5, 5],
        ),
        (
            "MaxPool",
            [1, 2, 3, 4, 5],
            None,
            {**HALVING, "ceil_mode": 1, "auto_pad": "VALID"},
            [2, 4],
        ),
        (
            "Conv",
            [1, 2, 3, 4, 5],
            [1, 1, 1],
            {"dilations": [2], "auto_pad": "SAME_UPPER"},
            [4, 6, 9, 6, 8],
        ),
        ("Conv", range(8), [1], {"strides": [4], "auto_pad": "SAME_UPPER"}, [0, 4]),
        ("MaxPool", [7], None, {"kernel_shape": [2], "dilations": [2], "pads": [1, 1]}, [-INF]),
        ("Relu", [NAN, -2, 1], None, {}, [NAN, 0, 1]),
        ("MaxPool", [NAN, 1, 1, NAN, -INF, -INF], None, HALVING, [NAN, NAN, -INF]),
    ],
)
@pytest.mark.many_kernels
def test_known_value(device, op_type, x, w, attributes, expected):
    nodes = [node(op_type, "x w" if w else "x", **attributes)]
    y = evaluate(device, nodes, signal(x), w and {"w": signal(w)})
    np.testing.assert_array_equal(y, signal(expected), strict=True)


def test_ceil_mode_starts_no_window_in_the_padding(device):
    pool = node("MaxPool", "x", kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
    y = evaluate(device, [pool], np.arange(25, dtype="float32").reshape(1, 1, 5, 5))
    assert y[0, 0].tolist() == [[0, 2, 4], [10, 12, 14], [20, 22, 24]]


@pytest.mark.parametrize(("opset", "expected"), [(12, 1 / 12), (13, 1 / 4)])
def test_softmax_follows_the_opset(device, opset, expected):
    y = evaluate(device, [node("Softmax", "x")], np.zeros((2, 3, 4), "float32"), opset=opset)
    np.testing.assert_allclose(y, np.full((2, 3, 4), expected), rtol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "weights", "expected"),
    [
        (node("Clip", "x", max=2.0), node("Clip", "x _ a"), np.float32(2), [[-1, 2]]),
        (node("ReduceMean", "x", axes=[1]), node("ReduceMean", "x a"), [1], [[1]]),
        (node("Pad", "x", pads=[0, 1, 0, 0]), node("Pad", "x a"), [0, 1, 0, 0], [[0, -1, 3]]),
        (node("Squeeze", "x", axes=[0]), node("Squeeze", "x a"), [0], [-1, 3]),
        (node("Unsqueeze", "x", axes=[2]), node("Unsqueeze", "x a"), [2], [[[-1], [3]]]),
    ],
)
def test_attribute_of_an_old_opset_is_an_input_of_a_new_one(device, old, new, weights, expected):
    x = np.float32([[-1, 3]])
    assert evaluate(device, [old], x, opset=9).tolist() == expected
    assert evaluate(device, [new], x, {"a": weights}, opset=18).tolist() == expected


@pytest.mark.parametrize(("opset", "highest"), [(10, np.finfo("float32").max), (11, INF)])
def test_omitted_bound_of_clip_follows_the_opset(device, opset, highest):
    y = evaluate(device, [node("Clip", "x")], np.float32([-INF, 1, INF]), opset=opset)
    assert y.tolist() == [-highest, 1, highest]


@pytest.mark.parametrize(("training", "expected"), [(0, [1, 5]), (1, [-1, 3])])
def test_batch_normalization_takes_a_vector_for_one_channel(device, training, expected):
    nodes = [node("BatchNormalization", "x two one one one", epsilon=0.0, training_mode=training)]
    if training:
        nodes[0].output.extend(["mean", "variance"])
    weights = {"one": np.float32([1]), "two": np.float32([2])}
    assert evaluate(device, nodes, np.float32([1, 3]), weights).tolist() == expected


def test_long_float16_softmax_does_not_overflow(device):
    y = evaluate(device, [node("Softmax", "x")], np.zeros((1, 70000), "float16"))
    np.testing.assert_array_equal(y, np.full((1, 70000), 1 / 70000, "float16"), strict=True)


def test_index_out_of_range_is_an_error(device):
    with pytest.raises(hal.BoundsError, match=r"Gather.*index 2"):
        evaluate(device, [node("Gather", "x i")], np.zeros(2, "float32"), {"i": [0, 2]})


def test_cast_to_an_integer_saturates(device):
    x = np.float32([NAN, -INF, -1e30, -1.9, 1.9, 2**31, 1e30])
    for dtype in map(np.dtype, ("int8", "uint8", "int32", "int64")):
        cast = node("Cast", "x", to=onnx.helper.np_dtype_to_tensor_dtype(dtype))
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        expected = [0, low, low, max(-1, low), 1, min(2**31, high), high]
        assert hal.onnx_backend.run_node(cast, [x], device).y.tolist() == expected


@pytest.mark.parametrize(
    ("nodes", "x", "weights", "expected"),
    [
        ([node("ReduceMean", "x")], np.int32([2**31 - 1, 2**31 - 2]), {}, [2**31 - 2]),
        ([node("Pow", "x e")], np.int64([3, 2, -1]), {"e": [39, -1, -3]}, [3**39, 0, -1]),
        ([node("Pow", "x e")], np.int32([9, 5]), {"e": np.float32([0.5, 3])}, [3, 125]),
        ([node("Mod", "x m")], np.int64([-(2**63), 7, -7]), {"m": [-1, 0, 3]}, [0, 0, 2]),
        ([node("Pow", "x e")], np.float32([-1, -2]), {"e": [2**24 + 1, 2]}, [-1, 4]),
        ([node("Neg", "x")], np.int8([-128, 5]), {}, [-128, -5]),
        ([node("Max", "x m")], np.float32([NAN, 1]), {"m": np.float32([0, NAN])}, [NAN, NAN]),
        ([node("Concat", "x " * 40, axis=0)], np.uint8([1, 2]), {}, [1, 2] * 40),
        (
            [node("Resize", "x _ _ n", mode="linear")],
            np.uint8([0, 255]),
            {"n": [4]},
            [0, 64, 191, 255],
        ),
    ],
)
@pytest.mark.many_kernels
def test_corner_of_a_dtype(device, nodes, x, weights, expected):
    y = evaluate(device, nodes, x, weights)
    np.testing.assert_array_equal(y, np.array(expected, x.dtype), strict=True)


def test_cast_rounds_before_the_next_node(device):
    half, single = ({"to": to} for to in (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT))
    nodes = [node("Cast", "x", "a", **half), node("Floor", "a", "b"), node("Cast", "b", **single)]
    assert evaluate(device, nodes, np.float32([2.9999, 1023.9])).tolist() == [3, 1024]


def test_first_group_normalization_scales_by_group(device):
    nodes = [node("GroupNormalization", "x scale bias", num_groups=2, epsilon=0.0)]
    weights = {"scale": np.float32([1, 10]), "bias": np.float32([0, 1])}
    y = evaluate(device, nodes, np.float32([[0, 2, 5, 9]]), weights, opset=18)
    assert y.tolist() == [[-1, 1, -9, 11]]


@pytest.mark.parametrize(
    ("faulty", "a", "words"),
    [
        (node("Slice", "x a a _ a"), [0], "step cannot be zero"),
        (node("Split", "x a", "y z", axis=1), [1, 2], "cannot be split into 2 parts"),
        (node("Tile", "x a"), [1, 1, -1, 1], "repeats must be at least 0"),
        (node("Expand", "x a"), [3], "cannot be broadcast"),
        (node("DepthToSpace", "x", blocksize=2), 0, "2 channels cannot be divided"),
        (node("SpaceToDepth", "x", blocksize=0), 0, "blocksize must be at least 1"),
        (node("Resize", "x _ a"), np.float32([1, 1, 0, 1]), "positive numbers"),
        (node("Resize", "x _ a"), np.float32([1, 1, 1e30, 1]), r"below 2\^31"),
        (node("Resize", "x _ _ a", mode="area"), [1, 2, 4, 4], "mode is 'area'"),
        (node("Resize", "x"), 0, "either scales or sizes"),
        (node("Pad", "x a", mode="reflect"), [0, 0, -4, 0, 0, 0, 1, 0], "the empty axis 2"),
        (node("Range", "a a a"), np.float32(0), "no range from"),
        (node("ConstantOfShape", "a"), [-1], "at least 0"),
        (node("ConvTranspose", "x a"), np.ones((3, 1, 2, 2), "f"), "does not fit w"),
        (node("ConvTranspose", "x a", pads=[9] * 4), np.ones((2, 1, 2, 2), "f"), "at least 0"),
        (node("Sum", "_ _"), 0, "input 0 is missing"),
        (node("Unsqueeze", "x a"), list(range(70)), "64 axes at most"),
        (node("And", "x x"), 0, "takes bool, not float32"),
        (node("Cast", "x", to=onnx.TensorProto.STRING), 0, "STRING, which is not supported"),
    ],
)
def test_faulty_node_is_named_with_its_cause(faulty, a, words):
    with pytest.raises(hal.HalError, match=rf"\({faulty.op_type}\): .*{words}"):
        evaluate("reference", [faulty], np.zeros((1, 2, 4, 4), "float32"), {"a": a})
