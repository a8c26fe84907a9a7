"""How a model's matrix products reach their kernels."""

import numpy as np
import pytest

import hal
from hal.backend import BFLOAT16
from models import evaluate, from_text, model, node


def steps_and_result(device, nodes, x, weights):
    function = hal.load(model(nodes, {"x": [None] * x.ndim}, weights=weights), device)
    with function._executor.acquire({"x": x}) as plan:
        steps = plan.graph.steps
    return steps, function.evaluate({"x": x})["y"]


@pytest.mark.parametrize(
    ("addend", "left"), [((7,), (15, 4)), ((5, 3, 7), (15, 4)), ((3, 7), (5, 3, 4))]
)
def test_stack_is_one_matrix_unless_that_would_cost_its_epilogue(random, addend, left):
    x, w, b = (random.normal(size=shape).astype("f") for shape in [(5, 3, 4), (4, 7), addend])
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b")]
    (step,), y = steps_and_result("cpu", nodes, x, {"w": w, "b": b})
    assert step.inputs[0].shape == left
    np.testing.assert_allclose(y, x @ w + b, atol=1e-5)


def test_stack_may_also_be_an_operand_of_its_epilogue(device, random):
    x, w = (random.normal(size=shape).astype("f") for shape in [(5, 3, 1), (1, 7)])
    _, y = steps_and_result(device, [node("MatMul", "x w", "p"), node("Add", "p x")], x, {"w": w})
    np.testing.assert_allclose(y, x @ w + x, atol=1e-5)


def test_product_of_weights_is_folded(random):
    x, a, b = (random.normal(size=(256, 256)).astype("f") for _ in range(3))
    nodes = [node("MatMul", "a b", "p"), node("Add", "x p")]
    steps, y = steps_and_result("cpu", nodes, x, {"a": a, "b": b})
    assert [step.operator.name for step in steps] == ["add"]
    np.testing.assert_allclose(y, x + a @ b, atol=1e-4)


def test_recurrent_weights_lie_along_their_gates(random):
    x, w, r = (random.normal(size=shape).astype("f") for shape in [(3, 1, 8), *[(1, 32, 8)] * 2])
    lstm = node("LSTM", "x w r", hidden_size=8)
    steps, _ = steps_and_result("reference", [lstm], x, {"w": w, "r": r})
    (recurrence,) = (step for step in steps if step.operator.name == "hal_recurrence")
    assert recurrence.inputs[1].layout.element_strides[-1] == 1


def test_channel_multiplier_reaches_the_depthwise_kernel(compiling_device, random):
    shapes = [(2, 10, 7, 9), (30, 1, 3, 3), (30,)]
    x, w, b = (random.normal(size=shape).astype("f") for shape in shapes)
    nodes, weights = [node("Conv", "x w b", group=10, strides=[2, 1])], {"w": w, "b": b}
    steps, y = steps_and_result(compiling_device, nodes, x, weights)
    assert [step.operator.groups for step in steps if step.operator.name == "conv2d"] == [30]
    np.testing.assert_allclose(y, evaluate("reference", nodes, x, weights), atol=1e-5)


@pytest.mark.parametrize("rows", [1, 5, 130])
def test_weights_that_fit_16_bits_are_packed_so_and_give_the_same_bits(rows):
    random, device = np.random.default_rng(0), hal.device("cpu")
    short = random.standard_normal((700, 330)).astype(BFLOAT16).astype("f")
    long = short.copy()
    long[-1, -1] = np.nextafter(long[-1, -1], np.inf)
    text = """(float[n, 700] x) => (float[n, 330] y, float[n, 330] z) {
        y = MatMul(x, a) z = MatMul(x, b) }"""
    x = random.standard_normal((rows, 700), np.float32)
    with hal.load(from_text(text, {"a": short, "b": long}), device) as model:
        y, z = model(x)
        with model._executor.acquire({"x": x}) as plan:
            assert [one.inputs[1].dtype for one in plan.kernels] == [BFLOAT16, np.float32]
    np.testing.assert_array_equal(y[:, :-1], z[:, :-1])
    (plain := device.kernel("matmul", *map(device.tensor, (x, long)), algorithm="gemm")).run()
    np.testing.assert_array_equal(z, plain.outputs[0].numpy())


@pytest.mark.parametrize(
    ("group", "width", "dtype"), [(3, 64, "f4"), (14, 20, "f4"), (2, 32, "f2")]
)
def test_heads_that_share_keys_attend_as_if_each_had_its_own(compiling_device, group, width, dtype):
    random, kind = np.random.default_rng(0), {"f4": "float", "f2": "float16"}[dtype]
    text = f"""({kind}[2, H, 1, D] q, {kind}[2, 2, T, D] k, {kind}[2, 2, T, D] v,
        bool[2, H, 1, T] seen)
        => ({kind}[2, H, 1, D] y) {{ y = Attention(q, k, v, seen) }}"""
    text = text.replace("H", str(2 * group)).replace("D", str(width))
    ours, truth = (hal.load(from_text(text), one) for one in (compiling_device, "reference"))
    for keys in (2, 32, 101):
        q, k, v = (
            random.standard_normal((2, *shape, width)).astype(dtype)
            for shape in [(2 * group, 1), (2, keys), (2, keys)]
        )
        seen = random.random((2, 2 * group, 1, keys)) < 0.7
        seen[..., 0], seen[..., -1], v[:, :, -1] = True, False, np.nan
        np.testing.assert_allclose(
            ours(q, k, v, seen), truth(q, k, v, seen), atol=32 * np.finfo(dtype).eps
        )
