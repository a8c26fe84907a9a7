"""Forms that ONNX's node cases leave out, against ONNX Runtime."""

import numpy as np
import pytest

import hal
from models import fed, from_text, onnx_runtime, run_node

pytestmark = pytest.mark.many_kernels
_random = np.random.default_rng(0)


def x(*shape, dtype="f"):
    return _random.normal(size=shape).astype(dtype)


def assert_as_onnx_runtime(device, proto, feeds):
    expected = onnx_runtime(proto, feeds)
    for name, y in hal.load(proto, device).evaluate(feeds).items():
        np.testing.assert_allclose(y, expected[name], 1e-4, 1e-5, strict=True)


BOXES = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]])
CASES = [
    ("AffineGrid", [x(1, 2, 3), [1, 3, 4, 5]], "y", {}),
    ("AffineGrid", [x(2, 2, 3), [2, 3, 2, 5]], "y", {"align_corners": 1}),
    ("Shrink", [np.uint8([3, 0, 1, 5])], "y:uint8", {"lambd": 1.0, "bias": 1.0}),
    ("Shrink", [np.int32([-3, 0, 1, 5])], "y:int32", {"lambd": 1.5, "bias": 1.5}),
    ("NonMaxSuppression", [BOXES, np.float32([[[1, -np.inf]]]), [5]], "y:int64", {}),
]


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_form(device, case):
    op_type, inputs, outputs, attributes = case
    assert_as_onnx_runtime(device, *fed(op_type, inputs, outputs, **attributes))


def test_grid_of_one_row_is_at_its_middle(device):
    inputs = [np.eye(2, 3, dtype="f")[None], [1, 1, 1, 2]]
    (y,) = run_node(device, "AffineGrid", inputs, align_corners=1)
    assert y.tolist() == [[[[-1, 0], [1, 0]]]]


def test_causal_attention_across_two_lengths_is_refused():
    inputs, stated = [x(1, 3, 8), x(1, 5, 8), x(1, 5, 8)], {"num_heads": 2, "unidirectional": 1}
    with pytest.raises(hal.UnsupportedError, match="as many new keys as queries"):
        run_node("reference", "com.microsoft.MultiHeadAttention", inputs, **stated)


def test_normalisation_takes_float16(device):
    (y,) = run_node(device, "MeanVarianceNormalization", [np.half([600, 200])], "y:half", axes=[0])
    assert y.tolist() == [1, -1]


def test_crop_takes_int32(device):
    (y,) = run_node(device, "CenterCropPad", [np.arange(6, dtype="f"), np.int32([3])])
    assert y.tolist() == [1, 2, 3]


def test_no_steps_end_in_zeros(device):
    inputs = [x(0, 2, 3), x(1, 12, 3), x(1, 12, 4), None, None, x(1, 2, 4)]
    steps, last = run_node(device, "GRU", inputs, "y h", hidden_size=4)
    assert (steps.shape, last.tolist()) == ((0, 1, 2, 4), [[[0] * 4] * 2])


def test_counter_may_be_a_vector_and_a_body_may_stop_a_loop_without_a_condition(device):
    proto = from_text("""(int64 most) => (int64[] all) <int64[1] two = {2}> {
        all = Loop(most, "") <body = step (int64[1] trip, bool[1] going) =>
                (bool[1] more, int64[] pair) {
            more = Less(trip, two) pair = Concat<axis = 0>(trip, two) }> }""")
    assert hal.load(proto, device).evaluate({"most": 9})["all"].tolist() == [[0, 2], [1, 2], [2, 2]]


def test_nested_loops_never_repeat_a_draw(device):
    proto = from_text("""(int64 n) => (float[] grid) {
        grid = Loop(n, "") <body = outer (int64 i, bool a) => (bool b, float[] row) {
            b = Identity(a)
            row = Loop(n, "") <body = inner (int64 j, bool c) => (bool d, float[] drawn) {
                d = Identity(c) drawn = RandomUniform<shape = [1], seed = 1.0>() }> }> }""")
    assert len(np.unique(hal.load(proto, device).evaluate({"n": 3})["grid"])) == 9


def test_weights_that_are_rounded_and_widened_stay_rounded(device):
    proto = from_text("""(float[1, 2, 1] q, float[1, 1, 3] k, float[1, 3, 3] v) => (float[] y) {
        s = MatMul(q, k) w = Softmax(s) h = Cast<to = 10>(w) f = Cast<to = 1>(h)
        y = MatMul(f, v) }""")
    feeds = {"q": x(1, 2, 1), "k": x(1, 1, 3), "v": np.eye(3, dtype="f")[None]}
    y = hal.load(proto, device).evaluate(feeds)["y"]
    np.testing.assert_array_equal(y, y.astype(np.float16))


def test_microsofts_domain_need_not_be_listed():
    proto, feeds = fed("com.microsoft.Gelu", [np.float32([0, 9])])
    del proto.opset_import[1:]
    assert hal.load(proto, "reference").evaluate(feeds)["y"].tolist() == [0, 9]
