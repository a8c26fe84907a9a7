"""Large batches, which a device with a cache takes a few images at a time."""

import json

import numpy as np
import onnx
import pytest

import hal
from arrays import assert_close, sample
from hal.cli import main
from models import model, node, onnx_runtime

SHAPE = (5, 4, 6, 6)
IMAGE_BYTES = 4 * 4 * 6 * 6


def network(random, middle):
    """`middle` makes `m` from `b`, between two large layers on each side."""
    nodes = [
        node("Conv", "x w", "a"),
        node("Conv", "a w", "b"),
        *middle,
        node("Conv", "m w", "c"),
        node("Add", "c a", "d"),
        node("Conv", "d w"),
    ]
    weights = {
        "w": sample(random, (4, 4, 1, 1)),
        "each": sample(random, SHAPE),
        "order": np.arange(5)[::-1],
        "start": [-1],
        "end": [-99],
        "zero": [0],
    }
    return model(nodes, {"x": SHAPE}, "y b", weights)


@pytest.fixture
def small_cache(monkeypatch):
    monkeypatch.setattr(hal.device("cpu"), "cache_bytes", 6 * IMAGE_BYTES)
    monkeypatch.setattr(hal.device("cpu"), "optimal_thread_count", 2)


@pytest.mark.usefixtures("small_cache")
@pytest.mark.parametrize(
    "middle",
    [
        [node("GlobalAveragePool", "b", "mean"), node("Mul", "b mean", "m")],
        [node("Concat", "b b", "two", axis=1), node("Split", "two", "m n", axis=1)],
        [node("Transpose", "b", "m", perm=[0, 1, 3, 2])],
        # In these, an image needs others, or a constant of its own.
        [node("ReduceMean", "b", "mean", axes=[0]), node("Sub", "b mean", "m")],
        [node("Gather", "b order", "m")],
        [node("Slice", "b start end zero start", "m")],
        [node("Add", "b each", "m")],
    ],
    ids=lambda nodes: nodes[0].op_type,
)
def test_slices_give_the_whole_batchs_result(random, middle):
    proto, feeds = network(random, middle), {"x": sample(random, SHAPE)}
    function, expected = hal.load(proto, "cpu"), onnx_runtime(proto, feeds)
    for name, y in function.evaluate(feeds).items():
        assert_close(y, expected[name])
    with function._executor.acquire(feeds) as plan:
        assert plan.graph.steps[0].outputs[0].shape[0] < 5


@pytest.mark.usefixtures("small_cache")
@pytest.mark.parametrize(("threads", "images"), [(4, 4), (7, 5), (128, 2)])
def test_each_thread_gets_whole_images_unless_they_are_far_beyond_the_cache(
    random, monkeypatch, threads, images
):
    monkeypatch.setattr(hal.device("cpu"), "optimal_thread_count", threads)
    function = hal.load(network(random, [node("Relu", "b", "m")]), "cpu")
    with function._executor.acquire({"x": sample(random, SHAPE)}) as plan:
        assert plan.graph.steps[0].outputs[0].shape[0] == images


@pytest.mark.usefixtures("small_cache")
def test_compare_checks_each_slice_and_the_profile_adds_them_up(random, tmp_path, capsys):
    proto = network(random, [node("Relu", "b", "m")])
    comparison = hal.compare(proto, ["reference", "cpu"])
    first = [one for one in comparison.measurements if one.is_fused and one.node_numbers == (0,)]
    assert comparison
    assert [one.shape[0] for one in first if one.device == "cpu:0"] == [2, 2, 1]

    onnx.save(proto, tmp_path / "net.onnx")
    assert main(["profile", str(tmp_path / "net.onnx"), "--device", "cpu", "--json"]) == 0
    assert [step["shape"][0] for step in json.loads(capsys.readouterr().out)["steps"]] == [5] * 6


@pytest.mark.usefixtures("small_cache")
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_slices_share_the_tables_that_the_device_computes(random, mode):
    nodes = [node("Conv", "x w", "a"), node("Resize", "a _ s", "b", mode=mode), node("Conv", "b w")]
    weights = {"w": sample(random, (4, 4, 1, 1)), "s": np.float32([1, 1, 1, 1.5])}
    proto, feeds = model(nodes, {"x": [5, 4, 6, "w"]}, "y", weights), {"x": sample(random, SHAPE)}
    function = hal.load(proto, "cpu")
    assert_close(function.evaluate(feeds)["y"], onnx_runtime(proto, feeds)["y"])
    with function._executor.acquire(feeds) as plan:
        names = [step.operator.name for step in plan.graph.steps]
    assert names.count("hal_iota") == 1 < names.count("gather") + names.count("resample")
