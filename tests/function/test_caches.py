"""A decoder's keys and values, as state that grows in place."""

import pickle

import numpy as np
import pytest

import hal
from arrays import assert_close
from compiling import compiled
from hal.function.compiling import Compiler
from models import from_text

WORDS = np.random.default_rng(0).standard_normal((50, 8), np.float32)
DECODER = """(int64[B, 2, T] ids, float[B, 2, past, 8] keys) => (float[B, 2, T, 8] y,
                                                                 float[B, 2, total, 8] longer) {
    x = Gather(words, ids) longer = Concat<axis = 2>(keys, x) y = Attention(x, longer, longer) }"""


@pytest.fixture
def decoder(device):
    return hal.load(from_text(DECODER, {"words": WORDS}), device, state={"longer": "keys"})


def ids(start, end, batch=1):
    return np.arange(2 * start, 2 * end).reshape(1, -1, 2).swapaxes(1, 2).repeat(batch, 0) % 50


def step(decoder, start, end, batch=1):
    """Feed these tokens, and check the result against all up to them."""
    y = decoder.evaluate({"ids": ids(start, end, batch)}, outputs=["y"])["y"]
    seen = WORDS[ids(0, end, batch)]
    powers = np.exp(seen[:, :, start:] @ seen.swapaxes(2, 3) / 8**0.5)
    assert_close(y, powers / powers.sum(-1, keepdims=True) @ seen)


@pytest.mark.many_kernels
def test_cache_starts_empty_and_grows_without_compiling(decoder, monkeypatch):
    assert [field.name for field in decoder.inputs] == ["ids"]
    step(decoder, 0, 5)
    step(decoder, 5, 6)
    monkeypatch.setattr(Compiler, "compile", None)
    for seen in range(6, 70):
        step(decoder, seen, seen + 1)


def test_only_the_new_tokens_are_copied(decoder):
    step(decoder, 0, 30)
    step(decoder, 30, 31)
    with decoder._executor.acquire(*decoder._state.fed({"ids": ids(31, 32)})) as plan:
        assert max(y.size for one in plan.graph.steps for y in one.outputs if y.ndim == 4) < 30 * 8


def test_reset_starts_again_with_any_batch(decoder):
    for batch in (1, 3, 1):
        decoder.reset()
        step(decoder, 0, 4, batch)
        step(decoder, 4, 5, batch)


def test_returned_cache_is_the_callers_own_and_takes_it_back_there(decoder, device):
    step(decoder, 0, 3)
    saved = decoder.evaluate({"ids": device.tensor(ids(3, 4))})["longer"]
    for _ in range(2):
        decoder.evaluate({"ids": ids(20, 29)})
        decoder.reset({"keys": saved})
        step(decoder, 4, 6)
    np.testing.assert_array_equal(saved.numpy(), WORDS[ids(0, 4)])


def test_failed_step_read_and_a_pickled_copy_leave_the_cache_alone(decoder):
    step(decoder, 0, 3)
    step(decoder, 3, 4)
    with pytest.raises(hal.HalError, match="50"):
        decoder.evaluate({"ids": np.full((1, 2, 40), 50)})
    np.testing.assert_array_equal(decoder.read("keys"), WORDS[ids(0, 3)])
    np.testing.assert_array_equal(decoder.read("x"), WORDS[ids(3, 4)])
    np.testing.assert_array_equal(decoder.read("longer"), WORDS[ids(0, 4)])
    twin = pickle.loads(pickle.dumps(decoder))
    step(twin, 4, 9)
    step(decoder, 4, 5)


def test_cache_that_has_grown_can_be_joined_to_more(device):
    text = """(float[past, 16] old, float[1, 16] x) => (float[total, 16] new) {
        longer = Concat<axis = 0>(old, x) new = Concat<axis = 0>(nines, longer) }"""
    proto = from_text(text, {"nines": np.full((1, 16), 9, "f")})
    function = hal.load(proto, device, state={"new": "old"})
    for count in (1, 2, 3):
        found = function(np.full((1, 16), count, "f"))
        assert found.T.tolist() == [[9] * count + [*range(1, count + 1)]] * 16


@pytest.mark.parametrize("outputs", ["y", 0, iter(["y"])], ids=["text", "number", "iterator"])
def test_outputs_must_be_listed(decoder, outputs):
    with pytest.raises(hal.ArgumentError, match="outputs is a list"):
        decoder.evaluate({"ids": ids(0, 1)}, outputs=outputs)


def test_unknown_output_is_named(decoder):
    with pytest.raises(hal.ArgumentError, match="logits"):
        decoder.evaluate({"ids": ids(0, 1)}, outputs=["logits"])


def test_call_leaves_the_cache_out(decoder):
    assert decoder(ids(0, 3)).shape == (1, 2, 3, 8)


@pytest.fixture(params=["onnx", "hal"])
def any_decoder(request, device, tmp_path):
    """Also from a compiled file, whose device has no kernels but the model's."""
    model = from_text(DECODER, {"words": WORDS})
    if request.param == "hal":
        if device.info.backend != "cpu":
            pytest.skip("only cpu's files have a device of their own")
        model = compiled(tmp_path, model, "--extent B=1:4 --extent T=1:16 --extent past=0:64")
    return hal.load(model, device, state={"longer": "keys"})


def test_truncated_cache_goes_on_from_there(any_decoder):
    step(any_decoder, 0, 4)
    for length in (4, 2, 1, 0):
        any_decoder.evaluate({"ids": ids(20, 27)})
        any_decoder.truncate(length)
        step(any_decoder, length, length + 3)


def test_truncation_copies_nothing(decoder, device, monkeypatch):
    step(decoder, 0, 9)
    before = decoder._state.values.caches.blocks
    for name in ("read", "write", "configure"):
        monkeypatch.setattr(device, name, None)
    decoder.truncate(3)
    assert decoder._state.values.caches.blocks == before


def test_values_from_reset_are_truncated_too(decoder):
    decoder.reset({"keys": WORDS[ids(0, 9)]})
    decoder.truncate(3)
    step(decoder, 3, 5)


def test_nothing_is_read_over_a_truncated_cache(decoder):
    step(decoder, 0, 3)
    step(decoder, 3, 6)
    decoder.truncate(1)
    with pytest.raises(hal.StateError, match="truncated"):
        decoder.read("y")


@pytest.mark.parametrize("length", [4, -1, 1.5])
def test_impossible_length_is_refused_and_loses_nothing(decoder, length):
    step(decoder, 0, 3)
    with pytest.raises(hal.HalError, match=r"length|3 positions"):
        decoder.truncate(length)
    step(decoder, 3, 4)


def test_reordered_rows_carry_their_own_history(any_decoder):
    random, history = np.random.default_rng(0), ids(0, 3)
    any_decoder(history)
    for rows in ([0, 0, 0], [2, 0, 1], [1, 1, 2, 0], np.array([3], np.uint8)):
        any_decoder.reorder(rows)
        new = random.integers(50, size=(len(rows), 2, 1))
        history = np.concatenate([history[rows], new], axis=2)
        longer = any_decoder.evaluate({"ids": new})["longer"]
        np.testing.assert_array_equal(longer, WORDS[history])


def test_rows_may_be_a_tensor_and_the_cache_stays_on_the_device(decoder, device, monkeypatch):
    decoder(both := np.concatenate([ids(0, 40), ids(3, 43)]))
    rows, read, sizes = device.tensor([1, 0]), device.read, []
    with monkeypatch.context() as patch:
        patch.setattr(device, "read", lambda *given: (sizes.append(given[2].size), read(*given)))
        decoder.reorder(rows)
    assert sizes == [rows.nbytes]
    longer = decoder.evaluate({"ids": ids(0, 1, 2)})["longer"]
    np.testing.assert_array_equal(longer[:, :, :-1], WORDS[both[::-1]])


@pytest.mark.parametrize("rows", [[0, 1], [-1], [0.0], [[0]], [True], 0])
def test_impossible_rows_are_refused_and_lose_nothing(decoder, rows):
    step(decoder, 0, 3)
    with pytest.raises(hal.HalError, match="rows"):
        decoder.reorder(rows)
    step(decoder, 3, 4)


def test_recurrent_state_is_reordered_but_not_truncated(device):
    text = "(float[2, 2] x, float[2, 2] sum) => (float[2, 2] total) { total = Add(sum, x) }"
    adder = hal.load(from_text(text), device, state={"total": "sum"})
    adder(x := np.float32([[1, 2], [3, 4]]))
    with pytest.raises(hal.StateError, match='"sum" does not grow'):
        adder.truncate(0)
    with pytest.raises(hal.ArgumentError, match="axis="):
        adder.reorder([1, 0])
    adder.reorder([1, 0], axis=1)
    np.testing.assert_array_equal(adder(x), [[3, 3], [7, 7]])


def test_model_without_state_says_so(device):
    model = hal.load(from_text(DECODER, {"words": WORDS}), device)
    with pytest.raises(hal.StateError, match="no state"):
        model.truncate(0)
