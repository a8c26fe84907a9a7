"""On `cpu`, kernels read large inputs and write large results in the caller's own arrays."""

import numpy as np
import pytest

import hal
from hal.runtime.recording import Recording
from models import from_text

LARGE = 1 << 17


@pytest.fixture
def lent(monkeypatch):
    """The arrays that have stood in for slots."""
    arrays, redirected = [], Recording.redirected

    def spy(self, table, by_place):
        arrays.extend(by_place.values())
        return redirected(self, table, by_place)

    monkeypatch.setattr(Recording, "redirected", spy)
    return lambda x: any(np.shares_memory(x, one) for one in arrays)


def test_input_and_earlier_results_stay_as_they_are(lent):
    text = "(float[n] x) => (float[n] y) { square = Mul(x, x) y = Neg(square) }"
    model = hal.load(from_text(text), "cpu")
    inputs = [np.full(LARGE, k, np.float32) for k in (2, 3, 4)]
    results = [model(x) for x in inputs]
    assert all(map(lent, inputs + results))
    assert [np.unique(x).tolist() for x in inputs + results] == [[2], [3], [4], [-4], [-9], [-16]]


def test_output_that_is_no_state_is_lent(lent):
    text = """(float[n] x, float[n] total) => (float[n] y, float[n] more) {
        more = Add(total, x) y = Mul(more, x) }"""
    model, x = hal.load(from_text(text), "cpu", state={"more": "total"}), np.full(LARGE, 2, "f")
    for total in (2, 4, 6):
        y, more = model(x)
        assert (np.unique(y).tolist(), np.unique(more).tolist()) == ([2 * total], [total])
        assert lent(y)
        y[:] = more[:] = -1


@pytest.mark.parametrize("parts", ["keys, x", "x, keys"], ids=["in place", "copied"])
def test_cache_grows_beside_a_lent_output(lent, parts):
    text = f"""(float[T, 8] x, float[past, 8] keys) => (float[T, 8] y, float[total, 8] longer) {{
        longer = Concat<axis = 0>({parts}) top = ReduceSum(longer) y = Mul(x, top) }}"""
    model, x = hal.load(from_text(text), "cpu", state={"longer": "keys"}), np.ones((LARGE, 8), "f")
    for steps in (1, 2, 3):
        y = model(x)
        assert np.unique(y).tolist() == [steps * x.size]
        assert lent(y)
