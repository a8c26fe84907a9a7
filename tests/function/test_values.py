"""Shapes and indices that follow from the values of inputs."""

import numpy as np
import onnx
import pytest

import hal
from models import from_text, model, node

X = np.arange(12, dtype=np.float32)


def with_integers(nodes, **shapes):
    proto = model(nodes, {"x": X.shape, **shapes}, weights={"one": [1]})
    for value in proto.graph.input[1:]:
        value.type.tensor_type.elem_type = onnx.TensorProto.INT64
    return proto


def test_shape_may_be_an_input(device, monkeypatch):
    function = hal.load(with_integers([node("Reshape", "x shape")], shape=[2]), device)
    with pytest.raises(hal.StateError, match='values in "shape"; evaluate'):
        function.field("y")
    shape = np.array([0, 0], ">i8")
    for planned in (False, True):
        for shape[:] in ([3, 4], [2, 6]):
            y = function.evaluate({"x": X, "shape": shape})["y"]
            np.testing.assert_array_equal(y, X.reshape(shape), strict=True)
            assert function.field("y").shape == y.shape
        if not planned:
            monkeypatch.setattr("hal.function.compiling.Compiler.compile", None)
    assert function.evaluate({"x": X, "shape": device.tensor([3, 4])})["y"].shape == (3, 4)


def test_shape_may_be_computed_from_the_data(device):
    nodes = [
        node("ArgMax", "x", "peak"),
        node("Slice", "x one peak", "before"),
        node("ArgMax", "before", "second"),
        node("Add", "second one", "count"),
        node("Tile", "before count"),
    ]
    proto = with_integers(nodes)
    function = hal.load(proto, device)
    for start, expected in {
        (0, 1, 2, 9): [1, 2, 1, 2],
        (0, 2, 1, 9): [2, 1],
        (0, 5, 9): [5],
    }.items():
        x = np.pad(np.float32(start), (0, 12 - len(start)))
        assert function.evaluate({"x": x})["y"].tolist() == expected
        assert function.read("count") == len(expected) // len(function.read("before"))
    assert hal.compare(proto, list({"reference:0", device.info.spec}), {"x": x})


def test_index_from_an_input_is_checked_in_every_run_of_one_plan(device, monkeypatch):
    nodes = [node("Add", "i one", "next"), node("Gather", "x next", "z"), node("Neg", "z")]
    function = hal.load(with_integers(nodes, i=[2]), device)
    assert function.evaluate({"x": X, "i": [0, -3]})["y"].tolist() == [-1, -10]
    monkeypatch.setattr("hal.function.compiling.Compiler.compile", None)
    for index in (12, -13, 2**40):
        with pytest.raises(hal.BoundsError, match=f"Gather.*index {index} is out of range"):
            function.evaluate({"x": X, "i": [0, index - 1]})
    assert function.evaluate({"x": X, "i": [10, 2]})["y"].tolist() == [-11, -3]


def test_weight_that_is_sometimes_fed_keeps_one_plan_for_each_way(monkeypatch):
    proto = with_integers([node("Tile", "x one")], one=[1])
    function = hal.load(proto, "reference")
    for _ in range(2):
        sizes = [function.evaluate({"x": X, **more})["y"].size for more in ({}, {"one": [2]})]
        assert sizes == [12, 24]
        monkeypatch.setattr("hal.function.compiling.Compiler.compile", None)


def test_many_computed_shapes_keep_their_plans(monkeypatch):
    nodes = [node("Identity", "x", "x0")]
    for k in range(20):
        nodes += [node("Mul", "shape one", f"s{k}"), node("Reshape", f"x{k} s{k}", f"x{k + 1}")]
    function = hal.load(with_integers([*nodes, node("Relu", "x20")], shape=[2]), "reference")
    for _ in range(2):
        function.evaluate({"x": X, "shape": [3, 4]})
    monkeypatch.setattr("hal.function.compiling.Compiler.compile", None)
    assert function.evaluate({"x": X, "shape": [3, 4]})["y"].shape == (3, 4)


def test_a_sort_before_a_count_is_not_run_again_after_it():
    proto, ran = model([node("Unique", "x")], {"x": [6]}), []
    executor, x = hal.load(proto, "cpu")._executor, np.float32([3, 1, 3, 2, 1, 3])
    with executor.evaluation({"x": x}, None, lambda plan: ran.extend(plan.graph.steps)) as plan:
        assert plan.download()["y"].tolist() == [1, 2, 3]
    assert [step.operator.name for step in ran].count("hal_sort") == 1


def test_values_that_decide_a_shape_may_grow_in_number(device):
    text = """(float[n] x, int64[k] lengths, int64[k] more) => (float[] y, int64[k] sums)
        <int64 first = {0}> {
        parts = SplitToSequence(x, lengths) y = SequenceAt(parts, first)
        sums = Add(lengths, more) }"""
    function = hal.load(from_text(text), device)
    for count in (70, 400):
        _, sums = function(np.ones(count, "f"), np.ones(count, np.int64), np.arange(count))
        assert sums.tolist() == [*range(1, count + 1)]


def test_slice_that_was_contiguous_in_an_earlier_call_is_copied_behind_a_branch(device):
    text = """(float[n, m] x, float[k] like, bool c) => (float[] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] flat = {-1}> {
        width = Shape(like) part = Slice(x, zero, width, one)
        chosen = If(c) <then_branch = p () => (a) { a = Identity(part) },
                        else_branch = q () => (b) { b = Neg(part) }>
        y = Reshape(chosen, flat) }"""
    function, x = hal.load(from_text(text), device), X.reshape(3, 4)
    for width in (4, 2):
        assert function(x, X[:width], np.array(True)).tolist() == x[:, :width].ravel().tolist()
