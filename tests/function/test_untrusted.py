"""A model file may come from anyone."""

import copy
import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import hal
import hostile
from hal.cli.demo_network import build_network
from models import evaluate, node
from node_cases import tensor_cases
from processes import run_python

SUPPORT = Path(hostile.__file__).parent
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")


def report_of(folder, script, *arguments):
    done = run_python(folder, SUPPORT / script, *arguments, timeout=None)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


@linux_only
@pytest.mark.slow
def test_model_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    errors = report_of(tmp_path, "hostile.py", "cpu")
    missed = {
        name: errors.get(name)
        for name, (_, message) in hostile.MODELS.items()
        if not re.search(message, errors.get(name, ""))
    }
    assert missed == {}


@linux_only
@pytest.mark.parametrize(
    ("spec", "count"),
    [
        ("reference", 500),
        *(pytest.param(spec, 10_000, marks=pytest.mark.slow) for spec in ("reference", "cpu")),
    ],
)
def test_mutated_model_gives_a_result_or_a_hal_error(tmp_path, spec, count):
    outcomes = report_of(tmp_path, "fuzz.py", spec, 0, count)
    assert [name for name in outcomes if name.startswith("seed")] == []
    assert min(outcomes["evaluated"], outcomes["ModelError"]) > count / 4


def test_model_at_the_limit_on_rank_runs(device):
    x = np.arange(2**16, dtype=np.float32).reshape([2] * 16)
    nodes = [node("Transpose", "x", "t"), node("Add", "x t", "s"), node("Tile", "s repeats")]
    repeats = np.array([2] + [1] * 15)
    assert np.array_equal(
        evaluate(device, nodes, x, {"repeats": repeats}), np.tile(x + x.T, repeats)
    )


def test_constant_that_is_costly_to_fold_is_left_to_the_device(device):
    nodes = [node("Expand", "w shape", "wide"), node("ReduceSum", "wide", "s"), node("Mul", "x s")]
    weights = {"w": np.float32([0.5]), "shape": np.array([2**11, 2**11])}
    assert evaluate(device, nodes, np.float32([[3]]), weights).tolist() == [[3 * 2**21]]


def test_far_padding_that_is_cropped_again_costs_nothing(device):
    nodes = [node("Pad", "w pads", "p"), node("Add", "x p")]
    weights = {"w": np.float32([1, 2]), "pads": np.array([2**31 - 1, 1 - 2**31])}
    assert evaluate(device, nodes, np.float32([3, 4]), weights).tolist() == [3, 4]


def test_depthwise_filter_larger_than_any_stack_runs(compiling_device):
    x, w = np.ones((1, 16, 1, 1), np.float32), np.ones((16, 1, 601, 601), np.float32)
    nodes = [node("MaxPool", "x", "image", kernel_shape=[1, 1])]
    nodes += [node("Conv", "image w", group=16, pads=[300] * 4)]
    assert np.array_equal(evaluate(compiling_device, nodes, x, {"w": w}), x)


@pytest.mark.many_kernels
def test_no_name_reaches_a_kernels_source(compiling_device, monkeypatch):
    proto, sources, program = build_network(), [], compiling_device.program
    graph, hostile_name = proto.graph, 'MARK"\n#error */ {}'.format
    for one in (graph, *graph.input, *graph.output, *graph.initializer, *graph.node):
        one.name, one.doc_string = hostile_name(one.name), hostile_name("")
    for one in graph.node:
        one.input[:], one.output[:] = map(hostile_name, one.input), map(hostile_name, one.output)
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = hostile_name("batch")
    monkeypatch.setattr(
        compiling_device, "program", lambda *texts: sources.extend(texts) or program(*texts)
    )
    function = hal.load(proto, compiling_device)
    function.evaluate({hostile_name("image"): np.ones((1, 3, 96, 96), np.float32)})
    assert sources
    assert "MARK" not in "".join(sources)


def test_no_attribute_that_is_text_gets_past_its_rule():
    """Each is one of a few words, or an equation, and none is passed on."""
    checked = set()
    for case in tensor_cases():
        first, *others = case.model.graph.node
        for name in (one.name for one in first.attribute if one.type in (one.STRING, one.STRINGS)):
            is_refused = first.domain or first.op_type in ("ImageDecoder", "DequantizePacked")
            if others or is_refused or (first.op_type, name) in checked:
                continue
            proto = copy.deepcopy(case.model)
            (own,) = (one for one in proto.graph.node[0].attribute if one.name == name)
            text = ["*/ MARK"] * len(own.strings) or "*/ MARK"
            own.CopyFrom(onnx.helper.make_attribute(name, text))
            with pytest.raises(hal.ModelError, match=r"(?i)\*/ ?MARK"):
                hal.onnx_backend.run_model(proto, case.data_sets[0][0], "reference")
            checked.add((first.op_type, name))
    assert len(checked) >= 25
