"""What the planner does to a graph, and that results do not change for it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hal
from arrays import assert_close, sample
from memory import in_use
from models import evaluate, model, node, onnx_runtime
from processes import run_script

SAME = {"pads": [1, 1, 1, 1]}


@pytest.fixture
def weights(random):
    per_channel = {name: sample(random, 8) for name in ("b", "scale", "shift", "mean")}
    return {
        "w": sample(random, (8, 8, 3, 3)) / 8,
        "variance": np.float32(range(1, 9)),
        **per_channel,
    }


@pytest.fixture
def block(weights):
    """A residual block with batch norm, flattened as old PyTorch code does it."""
    nodes = [
        node("Conv", "x w b", "conv", **SAME),
        node("BatchNormalization", "conv scale shift mean variance", "norm"),
        node("Add", "x norm", "sum"),
        node("Relu", "sum", "relu"),
        node("Exp", "relu", "unused"),
        node("Shape", "relu", "shape"),
        node("Gather", "shape zero", "batch"),
        node("Unsqueeze", "batch first", "leading"),
        node("Concat", "leading rest", "flat", axis=0),
        node("Reshape", "relu flat"),
    ]
    constants = {**weights, "zero": 0, "first": [0], "rest": [-1]}
    return model(nodes, {"x": ["batch", 8, "height", "width"]}, weights=constants)


def operators_run(function):
    *_, plan = function._executor._idle[-1].plans.values()
    return [kernel.name.split(".")[0] for kernel in plan.kernels]


def test_block_becomes_one_convolution(device, block, random):
    function, feeds = hal.load(block, device), {"x": sample(random, (2, 8, 6, 5))}
    assert_close(function.evaluate(feeds)["y"], onnx_runtime(block, feeds)["y"])
    assert operators_run(function) in (["conv2d"], ["conv2d", "copy"])


def test_convolution_with_a_second_reader_serves_both(device, weights, random):
    nodes = [
        node("Conv", "x w", "conv", **SAME),
        node("BatchNormalization", "conv scale shift mean variance", "norm"),
        node("Relu", "conv", "relu"),
        node("Conv", "relu w", "kept", **SAME),
        node("Relu", "kept", "last"),
        node("Mul", "last last", "square"),
    ]
    proto = model(nodes, {"x": [1, 8, 5, 5]}, "norm relu kept square", weights)
    feeds = {"x": sample(random, (1, 8, 5, 5))}
    ours, theirs = hal.load(proto, device).evaluate(feeds), onnx_runtime(proto, feeds)
    assert list(ours) == list(theirs)
    for name, result in ours.items():
        assert result.flags.c_contiguous
        assert_close(result, theirs[name])


def test_zero_padding_is_not_fused_into_max_pooling(device):
    nodes = [node("Pad", "x p", "z"), node("MaxPool", "z", kernel_shape=[2, 2], strides=[2, 2])]
    y = evaluate(device, nodes, -np.ones((1, 1, 2, 2), "float32"), {"p": [0, 0, 1, 1] * 2})
    assert y.ravel().tolist() == [0, 0, 0, 0]


def test_result_that_a_reader_broadcasts_is_not_fused(device):
    nodes = [node("ReduceSum", "x", "total"), node("Div", "x total")]
    assert evaluate(device, nodes, np.float32([1, 3])).tolist() == [0.25, 0.75]


def test_output_may_be_an_input_or_a_constant(device):
    proto = model([node("Identity", "x")], {"x": [2]}, "y x w", {"w": np.float32([5])})
    function, x = hal.load(proto, device), np.float32([1, 2])
    for result in function.evaluate({"x": x}).values():
        result[:] = 0
    results = function.evaluate({"x": x})
    assert [result.tolist() for result in results.values()] == [[1, 2], [1, 2], [5]]


def test_later_evaluation_leaves_earlier_results_alone(device):
    function = hal.load(model([node("Relu", "x")], {"x": [1]}), device)
    for place in (np.float32, lambda x: device.tensor(np.float32(x))):
        first, second = (function.evaluate({"x": place([x])})["y"] for x in (1, 2))
        assert type(first) is type(place([0]))
        assert [np.asarray(first).item(), np.asarray(second).item()] == [1, 2]


def test_empty_batch(device, weights):
    y = evaluate(device, [node("Conv", "x w")], np.zeros((0, 8, 5, 5), "float32"), weights)
    assert y.shape == (0, 8, 3, 3)


def test_new_batch_and_image_sizes_compile_nothing(device, block, random):
    function = hal.load(block, device)
    function.evaluate({"x": sample(random, (1, 8, 6, 5))})
    if device.work_groups and device.work_groups.is_gpu_like:  # Many pixels get a taller tile.
        function.evaluate({"x": sample(random, (4, 8, 17, 26))})
    programs = device.program_count
    function.evaluate({"x": sample(random, (3, 8, 20, 31))})
    assert device.program_count == programs


def test_buffers_are_reused_along_a_chain(device):
    nodes = [node("MaxPool", f"t{k}", f"t{k + 1}", kernel_shape=[1, 1]) for k in range(30)]
    x, before = np.ones((1, 4, 256, 256), "float32"), in_use(device)
    function = hal.load(model(nodes, {"t0": x.shape}, "t30"), device)
    np.testing.assert_array_equal(function.evaluate({"t0": x})["t30"], x)
    assert in_use(device) - before == 3 * x.nbytes


def test_products_of_two_results_pack_into_shared_memory(device):
    nodes = [node("MatMul", f"t{k} t{k}", f"t{k + 1}") for k in range(30)]
    x, before = np.eye(256, dtype="float32"), in_use(device)
    function = hal.load(model(nodes, {"t0": x.shape}, "t30"), device)
    np.testing.assert_array_equal(function.evaluate({"t0": x})["t30"], x)
    parts = 2 * device.info.is_gpu  # Those of split-K, which the products share too.
    assert in_use(device) - before < (5 + parts) * x.nbytes


def test_plans_share_weights_and_are_bounded_in_number(device):
    w, before = np.ones((512, 512), "float32"), in_use(device)
    function = hal.load(model([node("MatMul", "x w")], {"x": ["n", 512]}, weights={"w": w}), device)
    for batch in range(1, 33):
        assert (function.evaluate({"x": w[:batch]})["y"] == 512).all()
    # The weights and their packed form, and an input and an output for each of eight plans.
    assert in_use(device) - before <= 2 * w.nbytes + 8 * 2 * w[:32].nbytes
    del function
    assert in_use(device) == before


def test_threads_get_the_bits_of_a_serial_run(device, block, random):
    function = hal.load(block, device)
    feeds = [{"x": sample(random, (1 + k % 3, 8, 16, 16))} for k in range(40)]
    serial = [function.evaluate(one)["y"].tobytes() for one in feeds]
    with ThreadPoolExecutor(4) as threads:
        assert [y["y"].tobytes() for y in threads.map(function.evaluate, feeds)] == serial


@pytest.mark.parametrize(
    ("feeds", "error", "message"),
    [
        ({"x": np.zeros((1, 5, 5, 8), "f")}, hal.ShapeError, r"\(batch, 8, height, width\).*-last"),
        ({"x": np.zeros((8, 5, 5), "f")}, hal.ShapeError, "batch axis"),
        ({"x": np.zeros((1, 8, 5, 5))}, hal.DTypeError, "is float64; the model takes float32"),
        ({"image": 0}, hal.ArgumentError, r"no input 'image'; it takes \['x'\]"),
        ({}, hal.ArgumentError, "'x' is missing"),
        (np.zeros(1), hal.ArgumentError, "takes a dict"),
    ],
)
def test_bad_input_is_refused_before_any_launch(device, block, feeds, error, message):
    function, programs = hal.load(block, device), device.program_count
    with pytest.raises(error, match=message):
        function.evaluate(feeds)
    assert device.program_count == programs


def test_evicted_plans_hand_on_their_queues(device):
    nodes, w = [node("Add", "x w")], np.float32([1])
    function = hal.load(model(nodes, {"x": ["n"]}, weights={"w": w}), device)
    for size in range(2, 50):
        function.evaluate({"x": np.zeros(size, "float32")})
    (weights,) = function._executor.constants._uploaded.values()
    assert len(weights.allocation().queues) <= 9


def test_thread_can_plan_after_the_main_thread_has_returned(tmp_path):
    script = """
        import threading, hal, numpy as np
        from hal.cli.demo_network import INPUT_SHAPE, build_network

        def work():
            threading.main_thread().join()
            print(len(function.evaluate({"image": np.zeros(INPUT_SHAPE, "float32")})))

        function = hal.load(build_network(), "reference")
        threading.Thread(target=work).start()
    """
    assert run_script(tmp_path, script) == "1"
