"""Attention in its spellings, with its masks, and the rotary embedding before it."""

import numpy as np
import pytest

import hal
from arrays import assert_close, sample
from memory import in_use
from models import from_text, run_node

pytestmark = pytest.mark.many_kernels

LOWEST = np.finfo(np.float32).min
CONSTANTS = {"scale": 0.25, "root": 0.5, "four": 4, "zero": 0, "never": -np.inf}
TURNED = "kt = Transpose<perm = [0, 1, 3, 2]>(k)"
SCORED = f"{TURNED} s = MatMul(q, kt) scaled = Mul(s, scale) masked = Add(scaled, mask)"
WEIGHED = "p = Softmax(masked) y = MatMul(p, v)"
SPELLINGS = {
    "operator": "y = Attention(q, k, v, mask)",
    "plain": f"{SCORED} {WEIGHED}",
    "divided": f"{TURNED} s = MatMul(q, kt) d = Div(s, four) masked = Add(mask, d) {WEIGHED}",
    "scaled first": f"""{TURNED} a = Mul(q, root) b = Mul(kt, root) s = MatMul(a, b)
        masked = Add(s, mask) p = Softmax(masked) bad = IsNaN(p) safe = Where(bad, zero, p)
        y = MatMul(safe, v)""",
    "filled": f"""{TURNED} s = MatMul(q, kt) scaled = Mul(s, scale) hidden = Less(mask, zero)
        masked = Where(hidden, never, scaled) {WEIGHED}""",
    "einsum": """s = Einsum<equation = "bhqd,bhkd->bhqk">(q, k) scaled = Mul(s, scale)
        masked = Add(scaled, mask) p = Softmax(masked)
        y = Einsum<equation = "bhqk,bhkd->bhqd">(p, v)""",
    "softmax in nodes": f"""{SCORED} last = Constant<value_ints = [-1]>()
        top = ReduceMax(masked, last) low = Sub(masked, top) e = Exp(low)
        total = ReduceSum(e, last) p = Div(e, total) y = MatMul(p, v)""",
}


def attention(body, outputs="float[] y"):
    inputs = "float[B, 2, Q, 16] q, float[B, 2, K, 16] k, float[B, 2, K, 16] v, float[Q, K] mask"
    weights = {name: np.float32(x) for name, x in CONSTANTS.items()}
    return from_text(f"({inputs}) => ({outputs}) {{ {body} }}", weights)


def softmax(scores, axis=-1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - scores.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)


def weights_of(q, k, mask, axis=-1):
    return softmax(q.astype(float) @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5 + mask, axis)


def feeds_of(random, queries, keys, hidden=-np.inf, batch=2):
    """Each query sees some keys in the middle, so that whole blocks before and after are hidden."""
    q, k, v = (sample(random, (batch, 2, n, 16)) for n in (queries, keys, keys))
    is_seen = abs(np.arange(keys) - 0.6 * keys) < 1 + np.arange(queries)[:, None]
    return {"q": q, "k": k, "v": v, "mask": np.where(is_seen, 0, hidden).astype("f")}


def is_fused(function, feeds):
    with function._executor.acquire(feeds) as plan:
        return "hal_attention" in [step.operator.name for step in plan.graph.steps]


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_fused(compiling_device, random, name):
    function = hal.load(attention(SPELLINGS[name]), compiling_device)
    for queries, keys, hidden in [(21, 700, -np.inf), (40, 333, LOWEST), (1, 90, -np.inf)]:
        q, k, v, mask = (feeds := feeds_of(random, queries, keys, hidden)).values()
        assert_close(function.evaluate(feeds)["y"], weights_of(q, k, mask) @ v)
        assert is_fused(function, feeds)


@pytest.mark.parametrize(
    ("name", "hidden", "row"),
    [
        ("operator", -np.inf, 0),
        ("scaled first", -np.inf, 0),
        ("plain", -np.inf, np.nan),
        ("plain", LOWEST, 1),
    ],
)
def test_wholly_masked_row_gives_what_its_nodes_define(device, random, name, hidden, row):
    feeds = feeds_of(random, 21, 700, hidden)
    feeds["mask"][3], feeds["v"][:] = hidden, 1
    y = hal.load(attention(SPELLINGS[name]), device).evaluate(feeds)["y"]
    np.testing.assert_allclose(y[:, :, 3], row, 1e-5)
    np.testing.assert_allclose(np.delete(y, 3, 2), 1, 1e-5)


@pytest.mark.parametrize("past", [0, 1, 70])
def test_key_heads_are_shared_and_the_cache_may_be_empty(device, random, past):
    q, k, v = (sample(random, (2, heads, n, 8)) for heads, n in [(6, 3), *[(2, past + 3)] * 2])
    inputs = [q, k[:, :, past:], v[:, :, past:], None, k[:, :, :past], v[:, :, :past]]
    y, *present = run_node(device, "Attention", inputs, "y k v", is_causal=1)
    mask = np.where(np.tri(3, past + 3, past), 0, -np.inf)
    assert_close(y, weights_of(q, k.repeat(3, 1), mask) @ v.repeat(3, 1))
    np.testing.assert_array_equal(present, [k, v])


@pytest.mark.parametrize(
    ("ending", "axis"),
    [
        ("p = Softmax<axis = 2>(masked) y = MatMul(p, v) z = Identity(p)", 2),
        (f"{WEIGHED} z = Identity(p)", 3),
        (f"{WEIGHED} a = Neg(p) z = Neg(a)", 3),
        (
            f"""{WEIGHED} any = ReduceMax<keepdims = 0>(y) yes = Greater(any, never)
            z = If(yes) <then_branch = a () => (float[] r) {{ r = Abs(p) }},
                         else_branch = b () => (float[] r) {{ r = Neg(y) }}>""",
            3,
        ),
    ],
    ids=["another axis", "an output", "a second reader", "read by a branch"],
)
def test_weights_that_are_needed_elsewhere_are_kept(device, random, ending, axis):
    q, k, v, mask = (feeds := feeds_of(random, 12, 12, -3)).values()
    weights, body = weights_of(q, k, mask, axis), f"{SCORED} {ending}"
    y, z = hal.load(attention(body, "float[] y, float[] z"), device).evaluate(feeds).values()
    (alone,) = hal.load(attention(body), device).evaluate(feeds).values()
    for ours, expected in [(y, weights @ v), (alone, weights @ v), (z, weights)]:
        assert_close(ours, expected)


@pytest.mark.parametrize(
    ("old", "new", "total"),
    [
        ("ReduceSum(e, last)", "ReduceSum<keepdims = 0>(e, last)", lambda e: e.sum(-1)[0]),
        ("ReduceSum(e, last)", "ReduceMean(e, last)", lambda e: e.mean(-1, keepdims=True)),
    ],
)
def test_nodes_that_only_look_like_a_softmax(device, random, old, new, total):
    q, k, v, mask = (feeds := feeds_of(random, 2, 2, -1, batch=1)).values()
    scores = q @ k.swapaxes(2, 3) / 4 + mask
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    function = hal.load(attention(SPELLINGS["softmax in nodes"].replace(old, new)), device)
    assert_close(function.evaluate(feeds)["y"], powers / total(powers) @ v)


def test_memory_grows_with_the_length_and_not_its_square(compiling_device, random):
    def bytes_for(length):
        heads = "float[1, 2, L, 16]"
        text = f"({heads} x) => (float[] y) {{ y = Attention<is_causal = 1>(x, x, x) }}"
        before, x = in_use(compiling_device), sample(random, (1, 2, length, 16))
        with hal.load(from_text(text), compiling_device) as function:
            y = function.evaluate({"x": x})["y"]
            assert_close(y[:, :, -1:], weights_of(x[:, :, -1:], x, 0) @ x)
            return in_use(compiling_device) - before

    assert bytes_for(4096) <= min(4.5 * bytes_for(1024), 4096**2 // 8)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [8, 4])
def test_rotary_embedding_turns_pairs_by_each_rows_positions(device, random, interleaved, turned):
    x, angles = sample(random, (2, 3, 4, 8)), sample(random, (9, turned // 2))
    positions = np.array([[0, 1, 2, 3], [8, 5, 5, 0]])
    first, second = (
        np.arange(turned).reshape(-1, 2).T if interleaved else np.split(np.arange(turned), 2)
    )
    pairs, expected = (
        (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles[positions])[:, None],
        x.copy(),
    )
    expected[..., first], expected[..., second] = pairs.real, pairs.imag
    inputs = [x, np.cos(angles), np.sin(angles), positions]
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": turned}
    assert_close(*run_node(device, "RotaryEmbedding", inputs, **attributes), expected)
