"""Ties, repeats and the edges of sampling, where runtimes part ways."""

import numpy as np
import pytest

import hal
from models import run_node


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("count", "k"), [(7, 4), (3000, 50), (3000, 3000), (20_011, 5)])
def test_top_k_takes_the_lower_index(device, random, largest, count, k):
    x = random.integers(5, size=(3, count)).astype("f")
    x[0] = np.arange(count) // 3  # The largest come last, and each beats most of those before it.
    x[1] = random.integers(count // 2, size=count)
    values, places = run_node(device, "TopK", [x, [k]], "y i:int64", largest=largest)
    np.testing.assert_array_equal(places, np.argsort(-x if largest else x, stable=True)[:, :k])
    np.testing.assert_array_equal(values, np.take_along_axis(x, places, 1))


@pytest.mark.parametrize(("last", "expected"), [(0, 70), (1, 4000)])
def test_arg_max_takes_the_lower_index(device, last, expected):
    x = np.isin(np.arange(5000), [70, 71, 4000]).astype("f")
    assert run_node(device, "ArgMax", [x], "i:int64", select_last_index=last) == [expected]


@pytest.mark.parametrize("op_type", ["ScatterElements", "ScatterND"])
@pytest.mark.parametrize(
    ("reduction", "function"),
    [
        ("add", np.add),
        ("mul", np.multiply),
        ("max", np.maximum),
        ("min", np.minimum),
        ("none", None),
    ],
)
@pytest.mark.many_kernels
def test_scatter_may_name_a_cell_many_times(device, random, op_type, reduction, function):
    x, places = np.arange(6, dtype="f"), random.integers(-5, 5, 300)
    updates, expected = random.uniform(0.9, 1.1, 300).astype("f"), x.copy()
    for place, update in zip(places, updates, strict=True):
        expected[place] = function(expected[place], update) if function else update
    indices = places[:, None] if op_type == "ScatterND" else places
    (y,) = run_node(device, op_type, [x, indices, updates], reduction=reduction)
    np.testing.assert_allclose(y, expected, 1e-6)


def test_scatter_adds_halves_without_rounding_each_sum(device):
    inputs = [np.float16([2048]), np.zeros(100, int), np.ones(100, np.float16)]
    assert run_node(device, "ScatterElements", inputs, "y:float16", reduction="add") == [2148]


@pytest.mark.parametrize("op_type", ["ScatterElements", "GatherElements"])
@pytest.mark.parametrize("place", [3, -4])
def test_index_out_of_range_is_an_error(device, op_type, place):
    inputs = [np.zeros(3, "f"), [place], np.ones(1, "f")]
    with pytest.raises(hal.HalError, match=f"{place}"):
        run_node(device, op_type, inputs[: 3 if "Scatter" in op_type else 2])


@pytest.mark.parametrize(
    ("overlap", "least_score", "kept"), [(0.5, 0, [0, 1]), (0.499, 0, [0]), (0.5, 1, [])]
)
@pytest.mark.many_kernels
def test_overlap_that_equals_the_threshold_suppresses_nothing(device, overlap, least_score, kept):
    boxes, scores = np.float32([[[0, 0, 2, 2], [1, 2, 0, 0]]]), np.float32([[[0.9, 0.9]]])
    limits = [[9], np.float32([overlap]), np.float32([least_score])]
    (y,) = run_node(device, "NonMaxSuppression", [boxes, scores, *limits], "y:int64")
    assert (y.shape, y[:, 2].tolist()) == ((len(kept), 3), kept)


def cubic(distance, a=-0.75):
    d = abs(distance)
    return np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


@pytest.mark.many_kernels
def test_border_mode_clamps_each_tap(device):
    row, places = np.float32([1, 5, 2, 9]), np.float32([-0.4, 0.3, 2.6, 3.4, 7])
    taps = np.floor(places)[:, None] + np.arange(-1, 3)
    expected = (row[taps.clip(0, 3).astype(int)] * cubic(taps - places[:, None])).sum(1)
    grid = np.stack([places / 1.5 - 1, 0 * places], -1)[None, None]
    attributes = {"mode": "cubic", "padding_mode": "border", "align_corners": 1}
    (y,) = run_node(device, "GridSample", [row.reshape(1, 1, 1, 4), grid], **attributes)
    np.testing.assert_allclose(y.ravel(), expected, 1e-5)


@pytest.mark.parametrize(("opset", "expected"), [(10, 3), (15, 3), (16, 2.5)])
def test_roi_align_shifts_by_half_a_pixel_from_opset_16(device, opset, expected):
    ramp = np.tile(np.arange(8, dtype="f"), (1, 1, 8, 1))
    (y,) = run_node(device, "RoiAlign", [ramp, np.float32([[2, 2, 4, 4]]), [0]], opset=opset)
    assert y.item() == expected


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
def test_nan_beats_infinity_at_any_place_of_a_long_line(device, op_type, last):
    x = np.zeros((3, 20_000), "f")
    x[0, [3, 19_999]], x[0, [5, 9]], x[0, [70, 17_000]] = np.inf, -np.inf, np.nan
    x[1], x[2] = np.inf, -np.inf
    found = run_node(device, op_type, [x], "i:int64", axis=1, keepdims=0, select_last_index=last)
    assert np.ravel(found).tolist() == ([17_000, 19_999, 19_999] if last else [70, 0, 0])
