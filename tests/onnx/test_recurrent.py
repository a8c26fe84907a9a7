"""RNN, GRU and LSTM, against the standard's equations."""

import numpy as np
import pytest

import hal
from models import run_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 6, 11


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(kind, x, h, c, w, r, b, p, linear_before_reset):
    given, carried = (np.split(v, GATES[kind]) for v in (w @ x + b[0], r @ h + b[1]))
    sums = np.add(given, carried)
    if kind == "RNN":
        return np.tanh(sums[0]), c
    if kind == "GRU":  # z, r, h
        z, reset = sigmoid(sums[:2])
        late = reset * carried[2] if linear_before_reset else (r @ (reset * h) + b[1])[-HIDDEN:]
        return (1 - z) * np.tanh(given[2] + late) + z * h, c
    c = sigmoid(sums[2] + p[2] * c) * c + sigmoid(sums[0] + p[0] * c) * np.tanh(
        sums[3]
    )  # i, o, f, c
    return sigmoid(sums[1] + p[1] * c) * np.tanh(c), c


def oracle(kind, backwards, x, w, r, b, lengths, h, c, p, linear_before_reset):
    y, h, c = np.zeros((STEPS, *h.shape)), h.astype(float), c.astype(float)
    for way, row in np.ndindex(*h.shape[:2]):
        weights = (w[way], r[way], b[way].reshape(2, -1), p[way].reshape(3, -1))
        for t in range(lengths[row])[:: -1 if backwards[way] else 1]:
            state = step(kind, x[t, row], h[way, row], c[way, row], *weights, linear_before_reset)
            y[t, way, row], c[way, row] = state
            h[way, row] = state[0]
    return y, h, c


@pytest.mark.parametrize(("kind", "linear"), [("RNN", 0), ("GRU", 0), ("GRU", 1), ("LSTM", 0)])
@pytest.mark.parametrize(
    ("direction", "omitted"),
    [("bidirectional", ()), ("reverse", (3, 5, 7)), ("forward", (3, 4, 5, 6, 7))],
)
@pytest.mark.many_kernels
def test_each_row_has_its_own_length(device, random, kind, linear, direction, omitted):
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    ways, width = len(backwards), GATES[kind] * HIDDEN
    shapes = [(STEPS, BATCH, FEATURES), (ways, width, FEATURES), (ways, width, HIDDEN)]
    shapes += [(ways, 2 * width), (), *[(ways, BATCH, HIDDEN)] * 2, (ways, 3 * HIDDEN)]
    full = [random.normal(0, 0.4 * (k not in omitted), s).astype("f") for k, s in enumerate(shapes)]
    full[4] = np.int32([STEPS] * BATCH if 4 in omitted else [2, STEPS, 1])
    given = [None if k in omitted else x for k, x in enumerate(full)][: 8 if kind == "LSTM" else 6]
    attributes = {"hidden_size": HIDDEN, "direction": direction}
    attributes |= {"linear_before_reset": linear} if kind == "GRU" else {}
    results = run_node(device, kind, given, "y h c" if kind == "LSTM" else "y h", **attributes)
    for ours, expected in zip(results, oracle(kind, backwards, *full, linear), strict=False):
        np.testing.assert_allclose(ours, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("kind", "batch", "hidden"), [("GRU", 70, 150), ("LSTM", 1, 530), ("RNN", 2, 300)]
)
def test_wide_layer_is_cut_into_blocks(random, kind, batch, hidden):
    width = GATES[kind] * hidden
    shapes = [(3, batch, FEATURES), (1, width, FEATURES), (1, width, hidden), (1, 2 * width)]
    given = [random.normal(0, 0.1, shape).astype("f") for shape in shapes]
    given.append(random.integers(0, 4, batch, np.int32) if batch > 2 else None)
    ours, expected = (
        run_node(hal.device(spec), kind, given, "y h", hidden_size=hidden)
        for spec in ("cpu", "reference")
    )
    for one, other in zip(ours, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=2e-6)


def test_length_beyond_the_sequence_is_an_error(device):
    one = np.ones((1, 1, 1), "f")
    with pytest.raises(hal.HalError, match="a length of 2 does not fit"):
        run_node(device, "RNN", [one, one, one, None, np.int32([2])], hidden_size=1)
