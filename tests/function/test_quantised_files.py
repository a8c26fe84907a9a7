"""Whole files from ONNX Runtime's quantiser."""

import pickle

import numpy as np
import onnxruntime
import pytest

import hal
from models import from_text
from quantised import FORMS, IMAGES, save

FEEDS = {"x": IMAGES}


def error(y, exact):
    return np.linalg.norm(y - exact) / np.linalg.norm(exact)


def as_written(path):
    """Fused, ONNX Runtime's integer sums saturate on some processors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, FEEDS)[0]


@pytest.mark.parametrize(
    "form", [pytest.param(x, marks=[pytest.mark.many_kernels] * (x != "qdq")) for x in FORMS]
)
def test_file_runs_in_integers_as_accurately_as_in_onnx_runtime(device, tmp_path, form):
    original, path = save(tmp_path, form)
    function, exact = hal.load(path, device), as_written(original)
    assert error(function.evaluate(FEEDS)["y"], exact) < 1.1 * error(as_written(path), exact) < 0.05
    with function._executor.acquire(FEEDS) as plan:
        names = [step.operator.name for step in plan.graph.steps]
    assert names.count("hal_integer_conv2d") == 4
    assert not {"conv2d", "matmul"} & set(names)


def test_activations_stay_in_bytes_from_layer_to_layer(tmp_path):
    function = hal.load(save(tmp_path, "qdq")[1], "cpu")
    with function._executor.acquire(FEEDS) as plan:
        images = [y for step in plan.graph.steps for y in step.outputs if y.size > 4 * 32]
    assert [y.dtype for y in images] == [np.uint8] * 5 + [np.float32]  # For the mean.


@pytest.mark.many_kernels
def test_integer_operators_give_the_references_bits(compiling_device, tmp_path):
    path = save(tmp_path, "operators")[1]
    ours, reference = hal.load(path, compiling_device), hal.load(path, "reference")
    for function in (ours, reference):
        function.evaluate(FEEDS)
    np.testing.assert_array_equal(ours.read("e_quantized"), reference.read("e_quantized"))


@pytest.mark.many_kernels
@pytest.mark.parametrize("form", ["qdq", pytest.param("dynamic", marks=pytest.mark.slow)])
def test_devices_agree_on_each_node(compiling_device, tmp_path, form):
    comparison = hal.compare(save(tmp_path, form)[1], ["reference", compiling_device], FEEDS)
    assert comparison, comparison


def test_a_kept_node_is_clipped_but_not_rounded(tmp_path):
    original, path = save(tmp_path, "qdq")
    nodes = ["stem", "pool", "depthwise", "pointwise", "residual", "mean", "flatten", "head"]
    kept, exact = hal.load(path, "reference", keep_float32=nodes), as_written(original)
    y = pickle.loads(pickle.dumps(kept)).evaluate(FEEDS)["y"]
    assert len(np.unique(np.diff(np.sort(y, axis=None)))) == y.size - 1
    assert error(y, exact) < error(as_written(path), exact)


def test_a_node_that_has_no_float_form_cannot_be_kept(tmp_path):
    function = hal.load(save(tmp_path, "operators")[1], "reference", keep_float32=["stem_quant"])
    with pytest.raises(hal.ArgumentError, match=r"stem_quant.*only in integers"):
        function.evaluate(FEEDS)


def test_each_of_two_branches_rounds_in_its_own_epilogue(random):
    graph = """(uint8[1, 16, 9, 9] q) => (uint8[] y, uint8[] z) {
        x = DequantizeLinear(q, scale)
        w = DequantizeLinear(levels, scale)
        v = DequantizeLinear(others, scale)
        left = Conv(x, w)
        right = Conv(x, v)
        a = QuantizeLinear(left, scale)
        b = QuantizeLinear(right, scale)
        y = MaxPool<kernel_shape = [2, 2]>(a)
        z = MaxPool<kernel_shape = [2, 2]>(b)
    }"""
    levels, others = random.integers(-99, 99, (2, 16, 16, 1, 1), dtype=np.int8)
    proto = from_text(graph, {"scale": np.float32(0.01), "levels": levels, "others": others})
    feeds = {"q": np.ones((1, 16, 9, 9), np.uint8)}
    with hal.load(proto, "cpu")._executor.acquire(feeds) as plan:
        assert {y.dtype for step in plan.graph.steps for y in step.outputs} == {np.dtype(np.uint8)}
