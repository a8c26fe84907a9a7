"""ONNX's meanings where other runtimes have got them wrong, and ONNX's own node cases."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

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


def test_long_float16_softmax_does_not_overflow(device):
    y = evaluate(device, [node("Softmax", "x")], np.zeros((1, 70000), "float16"))
    np.testing.assert_array_equal(y, np.full((1, 70000), 1 / 70000, "float16"), strict=True)


def test_index_out_of_range_is_an_error(device):
    with pytest.raises(hal.BoundsError, match=r"Gather.*index 2"):
        evaluate(device, [node("Gather", "x i")], np.zeros(2, "float32"), {"i": [0, 2]})


def is_refused(case):
    """Whether a case needs a form of its operator that the manual lists as unsupported."""
    first = case.model.graph.node[0]
    attributes = {one.name: onnx.helper.get_attribute_value(one) for one in first.attribute}
    return (
        len(first.output) > 1
        or len(attributes.get("kernel_shape", ())) > 2
        or attributes.get("mode", b"constant") != b"constant"
        or not all(value.type.HasField("tensor_type") for value in case.model.graph.input)
    )


def node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    known = {op_type for _, op_type in hal.device("reference").registry.onnx_rules} | {"Constant"}
    for case in cases:
        if all(one.op_type in known for one in case.model.graph.node):
            yield pytest.param(case, id=case.name.removeprefix("test_"))


@pytest.mark.parametrize("case", list(node_cases()))
def test_onnx_node_case(device, case):
    (inputs, outputs), proto = case.data_sets[0], onnx.ModelProto()
    proto.CopyFrom(case.model)
    feeds = {value.name: np.asarray(x) for value, x in zip(proto.graph.input, inputs, strict=True)}
    # Axes, shapes and indices must be known when a plan is made, so they become weights.
    for name in list(feeds)[1:]:
        if feeds[name].dtype.kind == "i" and feeds[name].itemsize > 2:
            proto.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    if is_refused(case):
        with pytest.raises(hal.UnsupportedError):
            hal.load(proto, device)
        return
    results = hal.load(proto, device).evaluate(feeds).values()
    for result, expected in zip(results, outputs, strict=True):
        np.testing.assert_allclose(result, expected, case.rtol, case.atol, strict=True)
