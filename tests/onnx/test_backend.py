"""hal.onnx_backend, under the tests that come with the `onnx` package."""

import copy
import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test import BackendTest
from onnx.reference import ReferenceEvaluator

import hal
from models import model, node
from node_cases import tensor_cases

pytestmark = pytest.mark.many_kernels

CASES = {case.name: case for case in tensor_cases()}


def named(pattern):
    return [name for name in CASES if re.search(pattern, name)]


REFUSED = {
    name: cause
    for pattern, cause in {
        "training_dropout(?!.*zero_ratio)": "training_mode",
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "its divisor",
        "adagrad|adam|momentum": "ai.onnx.preview.training",
        "ai_onnx_ml": "ai.onnx.ml",
        "flexattention(?!.*expanded)": "FlexAttention",
        "dequantizepacked": "DequantizePacked",
        "image_decoder": "ImageDecoder",
    }.items()
    for name in named(pattern)
}
# These spell LogSoftmax out in nodes, one of which holds 1 + 3e-8 as a float32, and yet expect the
# 3e-8. ONNX's own evaluator loses it too.
UNREACHABLE = named("small_log_probability_float(32|64).*expanded(_ver18)?$")
# These expect NumPy's own rounding errors, such as 2e-7 for an exact 0.
ROUNDED = named("dft_inverse|attention_4d_causal_fp16")
# And these its random numbers.
DRAWN = named("bernoulli")
PASSING = sorted(CASES.keys() - {*REFUSED, *UNREACHABLE, *ROUNDED, *DRAWN})


@functools.cache
def node_tests(device):
    with warnings.catch_warnings(action="ignore"):
        return BackendTest(hal.onnx_backend.on(device)).test_cases["OnnxBackendNodeModelTest"]


@pytest.mark.parametrize(
    "name",
    [  # Compiling them all takes minutes.
        pytest.param(name, marks=[pytest.mark.slow] * bool(number % 32))
        for number, name in enumerate(PASSING)
    ],
)
def test_node_case(device, name):
    node_tests(device)(f"{name}_cpu").debug()


@pytest.mark.parametrize("name", PASSING)
def test_node_case_with_symbolic_extents(name):
    case = CASES[name]
    proto, (inputs, outputs) = copy.deepcopy(case.model), case.data_sets[0]
    for value in proto.graph.input:
        for axis in value.type.tensor_type.shape.dim:
            axis.Clear()
    results = hal.onnx_backend.on("reference").run_model(proto, list(map(as_array, inputs)))
    for ours, expected in zip(results, map(as_array, outputs), strict=True):
        assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
        BackendTest.assert_similar_outputs([expected], [ours], case.rtol, case.atol)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@pytest.mark.parametrize("name", REFUSED)
def test_node_case_is_refused(device, name):
    with pytest.raises(hal.UnsupportedError, match=REFUSED[name]):
        run(device, name)


def run(device, name):
    inputs, outputs = (list(map(as_array, side)) for side in CASES[name].data_sets[0])
    return zip(hal.onnx_backend.run_model(CASES[name].model, inputs, device), outputs, strict=True)


@pytest.mark.parametrize("name", ROUNDED)
def test_node_case_differs_by_less_than_its_own_rounding(device, name):
    for ours, stated in run(device, name):
        assert np.abs(ours - stated).max() <= np.finfo(stated.dtype).eps * np.abs(stated).max()


@pytest.mark.parametrize("name", DRAWN)
def test_node_case_draws_zeros_and_ones(device, name):
    ((ours, stated),) = run(device, name)
    assert (ours.dtype, ours.shape) == (stated.dtype, stated.shape)
    assert set(ours.tolist()) <= {0, 1}


@pytest.mark.parametrize("name", UNREACHABLE)
def test_node_case_gives_what_onnxs_evaluator_does(device, name):
    proto, ([x], [stated]) = CASES[name].model, CASES[name].data_sets[0]
    (evaluated,) = ReferenceEvaluator(proto).run(None, {"x": x})
    assert not np.allclose(evaluated, stated, CASES[name].rtol, CASES[name].atol)
    (ours,) = hal.onnx_backend.run_model(proto, [x], device)
    # A kernel that is fused with the next may keep what the evaluator rounds away.
    assert np.isclose(ours, [evaluated, stated], CASES[name].rtol, CASES[name].atol).any(0).all()


def test_inputs_and_outputs_go_by_position_or_name():
    proto = model([node("Sub", "a b", "gap/0")], {"a": [1], "b": [1]}, "gap/0")
    prepared, a, b = hal.onnx_backend.prepare(proto, "CPU"), np.float32([5]), np.float32([2])
    assert prepared.function.device is hal.device("cpu")
    assert prepared.run([a, b])[0] == prepared.run({"b": b, "a": a})["gap/0"] == 3
    with pytest.raises(hal.ArgumentError, match="1 inputs were given"):
        prepared.run(a)


@pytest.mark.parametrize("asked", [None, "CPU", "CPU:0"])
def test_placed_backend_takes_every_spelling_of_the_host(asked):
    prepared = hal.onnx_backend.on("reference").prepare(
        model([node("Relu", "x")], {"x": [1]}), asked
    )
    assert prepared.function.device is hal.device("reference")


def test_options_of_load_are_passed_on():
    with pytest.raises(hal.ArgumentError, match="precision"):
        hal.onnx_backend.run_model(model([node("Relu", "x")], {"x": [1]}), [], precision="low")


def test_node_runs_alone_in_the_meaning_of_its_opset(device):
    backend, x = hal.onnx_backend.on(device), np.zeros((1, 2, 2), np.float32)
    assert backend.run_node(node("Softmax", "x"), [x]).y.max() == 0.5
    assert backend.run_node(node("Softmax", "x"), [x], opset_version=12).y.max() == 0.25
    assert backend.run_node(node("Shape", "x"), [x]).y.tolist() == [1, 2, 2]


def test_backend_says_what_it_cannot_run():
    assert [hal.onnx_backend.supports_device(one) for one in ("CPU", "CUDA:99")] == [True, False]
    for op_type, is_known in {"Relu": True, "StringSplit": False}.items():
        proto = model([node(op_type, "x")], {"x": [2, 2]})
        assert hal.onnx_backend.is_compatible(proto, "CPU") == is_known
