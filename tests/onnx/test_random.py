import os

import numpy as np
import onnx
import pytest
import scipy.stats

import hal
from models import from_text, run_node
from processes import run_script

COUNT = 20_000


def drawing(call):
    return from_text(f"(float[N] x) => (float[] a, float[] b) {{ a = {call}(x) b = {call}(x) }}")


def draws(call, device):
    function = hal.load(drawing(call), device)
    return [y for _ in range(2) for y in function.evaluate({"x": np.zeros(99, "f")}).values()]


@pytest.mark.parametrize(
    ("op_type", "attributes", "law"),
    [
        ("RandomUniform", {"low": -1.0, "high": 3.0}, scipy.stats.uniform(-1, 4)),
        ("RandomNormal", {"mean": 2.0, "scale": 0.5}, scipy.stats.norm(2, 0.5)),
    ],
)
@pytest.mark.many_kernels
def test_numbers_follow_their_law(device, op_type, attributes, law):
    (y,) = run_node(device, op_type, [], shape=[2, COUNT], seed=1.0, **attributes)
    assert scipy.stats.kstest(y.ravel(), law.cdf).pvalue > 0.001
    assert abs(np.corrcoef(y)[0, 1]) < 0.03


@pytest.mark.many_kernels
def test_choices_follow_their_odds(device):
    odds = np.float32([0.2, 0, 0.8, 1])
    (coins,) = run_node(device, "Bernoulli", [np.tile(odds, (COUNT, 1))], seed=1.0)
    np.testing.assert_allclose(coins.mean(0), odds, 0.05)
    logits = np.float32([[100, -np.inf, 100 + np.log(3), 100]])
    (dice,) = run_node(device, "Multinomial", [logits], "y:int32", sample_size=COUNT, seed=1.0)
    np.testing.assert_allclose(np.bincount(dice[0]) / COUNT, [0.2, 0, 0.6, 0.2], 0.05)


def test_a_seed_gives_one_stream_on_every_device(device):
    ours = draws("RandomUniformLike<seed = 5.0>", device)
    np.testing.assert_array_equal(ours, draws("RandomUniformLike<seed = 5.0>", "reference"))
    assert not np.isin(ours[2], ours[0]).any()
    assert not np.isin(draws("RandomUniformLike<seed = 6.0>", device), ours).any()


def test_without_a_seed_nodes_and_functions_differ(device):
    rows = [y.tobytes() for _ in range(2) for y in draws("RandomUniformLike", device)]
    assert len(set(rows)) == 8


def test_each_trip_draws_anew_and_read_repeats_the_draw(device):
    proto = from_text("""(int64 trips) => (float[] all) {
        all = Loop(trips, "") <body = step (int64 trip, bool going) => (bool more, float[] drawn) {
            more = Identity(going) unit = RandomUniform<shape = [3]>() drawn = Neg(unit) }> }""")
    stack = (function := hal.load(proto, device)).evaluate({"trips": 4})["all"]
    assert np.unique(stack).size == 12
    np.testing.assert_array_equal(function.read("unit"), -stack[-1])


def test_compare_gives_all_devices_the_same_numbers(compiling_device):
    feeds = {"x": np.zeros(99, "f")}
    comparison = hal.compare(drawing("RandomNormalLike"), ["reference", compiling_device], feeds)
    assert comparison
    assert comparison.distances[compiling_device.info.spec]["a"] < 1e-5


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")
def test_forked_workers_draw_their_own_numbers(tmp_path):
    onnx.save(drawing("RandomUniformLike"), path := tmp_path / "drawing.onnx")
    script = f"""
    import os, numpy as np, hal
    function = hal.load({str(path)!r}, "reference")
    for _ in range(3):
        if not os.fork():
            print(function.evaluate({{"x": np.zeros(9, "f")}})["a"].tobytes().hex(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert len(set(run_script(tmp_path, script).split())) == 3
