"""Calling a loaded model, by itself and inside `hal.jit`."""

import numpy as np
import pytest

import hal
import hal.array as xp
from arrays import assert_close
from compiling import compiled
from hal.passes.in_place import in_place
from hal.runtime.runner import Runner
from models import from_text
from node_cases import tensor_cases

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.standard_normal((8, 4), np.float32)}
LAYER = "(float[n, 8] x) => (float[n, 4] y) { product = MatMul(x, w) y = Relu(product) }"
PAIR = """(float[n] a, float[n] b) => (float[n] less, float[n] same) {
    less = Sub(a, b) same = Identity(a) }"""
LOOK_UP = "(int64[n] ids) => (float[n, 4] y) { y = Gather(w, ids) }"


def rows(count):
    return RANDOM.standard_normal((count, 8), np.float32)


@pytest.fixture
def never_alone(monkeypatch):
    """Fails a test in which a model runs from its own executables."""
    monkeypatch.setattr(Runner, "evaluation", None)


def test_inputs_go_by_position_or_name_and_outputs_come_in_order(device):
    model, a, b = hal.load(from_text(PAIR), device), np.float32([5]), np.float32([3])
    for results in (model(a, b), model(a, b=b), model(b=b, a=a)):
        assert [y.tolist() for y in results] == [[2], [5]]
    assert isinstance(model(device.tensor(a), b)[0], hal.Tensor)


def test_wrong_call_names_the_inputs(device):
    model, a = hal.load(from_text(PAIR), device), np.float32([5])
    for positional, named in [((a,), {}), ((a, a, a), {}), ((a, a), {"a": a}), ((a,), {"c": a})]:
        with pytest.raises(hal.ArgumentError, match=r"\['a', 'b'\]"):
            model(*positional, **named)


def test_processing_fuses_with_the_model(compiling_device, never_alone):
    model = hal.load(from_text(LAYER, WEIGHTS), compiling_device)
    pipeline = hal.jit(lambda x: model(x * 2 - 1) * 3 + 1)
    for x in map(rows, (5, 1, 70)):
        expected = np.maximum((x * 2 - 1) @ WEIGHTS["w"], 0) * 3 + 1
        assert_close(pipeline(compiling_device.tensor(x)).numpy(), expected)


def test_work_after_the_model_is_its_gemms_epilogue(monkeypatch):
    graphs = []
    monkeypatch.setattr(
        "hal.tracer.compiled.in_place", lambda x: (graphs.append(x), in_place(x))[1]
    )
    model = hal.load(from_text(LAYER, WEIGHTS), "cpu")
    hal.jit(lambda x: xp.tanh(model(x)))(model.device.tensor(rows(5)))
    assert [step.operator.name for step in graphs[-1].steps] == ["matmul"]


def test_traces_share_the_models_packed_weights():
    weights = {"w": RANDOM.standard_normal((1024, 1024), np.float32)}
    wide = LAYER.replace("n, 8", "n, 1024").replace("n, 4", "n, 1024")
    model = hal.load(from_text(wide, weights), "cpu")
    model(x := model.device.tensor(np.ones((40, 1024), np.float32)))
    before = model.device.memory_stats().in_use
    (pipeline := hal.jit(lambda x: model(x) + 1))(x)
    assert pipeline
    assert model.device.memory_stats().in_use - before < weights["w"].nbytes / 2


def test_outputs_have_their_own_memory(device, never_alone):
    model = hal.load(from_text(PAIR), device)

    @hal.jit
    def overwrite(a):
        _, same = model(a, np.float32([1, 1]))
        same += 10
        return same

    a = device.tensor(np.float32([1, 2]))
    assert (overwrite(a).tolist(), a.tolist()) == ([11, 12], [1, 2])


def test_constant_and_repeated_outputs_have_their_own_memory(device, never_alone):
    text = """(float[n] x) => (float[n] y, float[n] a, float[n] b, float[2] c, int64[1] s) {
        y = Neg(x) a = Identity(y) b = Identity(y) c = Identity(w) s = Shape(x) }"""
    model = hal.load(from_text(text, {"w": np.float32([5, 6])}), device)

    @hal.jit
    def overwrite(x):
        outputs = model(x)
        for k, y in enumerate(outputs):
            y[...] += k
        return outputs

    for _ in range(2):
        found = [y.tolist() for y in overwrite(device.tensor(np.float32([1, 2])))]
        assert found == [[-1, -2], [0, -1], [1, 0], [8, 9], [6]]


def test_index_out_of_range_is_an_error_under_jit_too(device, never_alone):
    look_up = hal.jit(hal.load(from_text(LOOK_UP, WEIGHTS), device))
    assert_close(look_up(device.tensor([7, -8])).numpy(), WEIGHTS["w"][[7, 0]])
    with pytest.raises(hal.BoundsError, match="Gather"):
        look_up(device.tensor([8, 0])).numpy()


def test_wrong_shape_is_the_models_error_under_jit_too(device):
    model = hal.load(from_text(LAYER, WEIGHTS), device)
    with pytest.raises(hal.ShapeError, match='input "x"'):
        hal.jit(model)(device.tensor(rows(3).T))


def test_state_advances_under_jit(device):
    text = "(float[1] step, float[1] before) => (float[1] count) { count = Add(before, step) }"
    counter = hal.load(from_text(text), device, state={"count": "before"})

    @hal.jit
    def doubled(step):
        try:
            return counter(step) * 2
        except Exception:  # This must not keep hal from running the plain function.
            return step

    assert [doubled(xp.ones(1, device=device)).item() for _ in range(3)] == [2, 4, 6]


def test_shape_may_follow_from_values_under_jit(device):
    model = hal.load(from_text("(float[n] x) => (int64[1, k] y) { y = NonZero(x) }"), device)
    found = hal.jit(lambda x: model(x - 1) * 10)
    assert found(device.tensor(np.float32([1, 2, 3]))).tolist() == [[10, 20]]
    assert found(device.tensor(np.float32([1, 1, 3]))).tolist() == [[20]]


@pytest.mark.slow
def test_onnxs_node_cases_give_the_same_under_jit():
    device, count = hal.device("reference"), 0
    for case in tensor_cases():
        try:
            model = hal.load(case.model, device)
            names = [field.name for field in model.inputs]
            given = zip(names, case.data_sets[0][0], strict=True)
            feeds = {name: device.tensor(x) for name, x in given}
            plain = model.evaluate(feeds)
        except (hal.HalError, ValueError):
            continue
        if feeds and not model._keys:
            for name, y in hal.jit(model.evaluate)(feeds).items():
                assert y.numpy().tobytes() == plain[name].numpy().tobytes(), case.name
            count += 1
    assert count > 1500


def test_compiled_model_takes_tensors_also_under_jit(tmp_path):
    model = hal.load(compiled(tmp_path, from_text(LAYER, WEIGHTS), "--extent n=3"))
    x = hal.device("cpu").tensor(rows(3))
    y = hal.jit(lambda x: model(x * 2) + 1)(x)
    assert y.device is x.device
    assert_close(y.numpy(), model(x.numpy() * 2) + 1)


def test_tensor_of_another_device_is_refused_under_jit_too():
    model = hal.load(from_text(LAYER, WEIGHTS), "reference")
    with pytest.raises(hal.ArgumentError, match="move it"):
        hal.jit(lambda x: model(x))(hal.device("cpu").tensor(rows(3)))  # noqa: PLW0108
