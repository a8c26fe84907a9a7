"""Python's numbers and lists take an input's dtype, unless that would lose a value."""

import re

import numpy as np
import pytest
from onnx import helper

import hal
from models import model, node, onnx_runtime


def identity(dtype):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return model([node("Identity", "x")], {"x": None}, dtype=kind)


def passed(value, dtype):
    return hal.load(identity(dtype), "reference").evaluate({"x": value})["y"]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([[0.1, -2.5], [1e-50, 1e30]], "float32"),
        ([[1, 2**24], [2**100, True]], "float32"),
        ([np.inf, -np.inf, np.nan], "float32"),
        ([np.array([0.1, 1e30]), np.array([3, 4])], "float32"),
        ([0.1, 2048, 65504.1], "float16"),
        ([[-(2**31), 2**31 - 1]], "int32"),
        ([2.0, 255], "uint8"),
        ([2**53 + 1, 1.0], "int64"),
        ([2**64 - 1, 1], "uint64"),
        ([0, 1, True], "bool"),
        ([[], []], "int32"),
    ],
)
def test_list_gives_what_onnx_runtime_gives(value, dtype):
    expected = onnx_runtime(identity(dtype), {"x": value})["y"]
    np.testing.assert_array_equal(passed(value, dtype), expected, strict=True)


@pytest.mark.parametrize("value", [0.5, 3, 2**30, (1, 2.5), range(3)])
def test_so_do_numbers_tuples_and_ranges(value):
    np.testing.assert_array_equal(passed(value, "float32"), np.float32(value), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype", "words"),
    [
        ([1, 1.5], "int32", "cannot hold 1.5"),
        ([np.nan], "int64", "cannot hold nan"),
        ([np.inf], "int64", "cannot hold inf"),
        ([2**31], "int32", "cannot hold 2147483648"),
        ([2**63], "int64", "cannot hold 9223372036854775808"),
        ([-1], "uint64", "cannot hold -1"),
        (300.0, "uint8", "cannot hold 300.0"),
        ([2], "bool", "cannot hold 2"),
        ([1e40], "float32", "cannot hold 1e+40"),
        ([0.5, 2**24 + 1], "float32", "cannot hold 16777217"),
        ([0.5, 2**53 + 1], "float64", "cannot hold 9007199254740993"),
        ([-(2**63)], "float16", "cannot hold -9223372036854775808"),
        ([1, 2**20000], "float64", "an integer of 20001 bits"),
        ([1, "2"], "float32", "not '2'"),
        ([1, None], "float32", "not None"),
        ([1j], "float32", "not 1j"),
        (np.float64(1), "float32", "is float64; the model takes float32"),
    ],
)
def test_value_that_would_be_lost_is_named(value, dtype, words):
    with pytest.raises(hal.DTypeError, match=f'input "x".*{re.escape(words)}'):
        passed(value, dtype)


def test_ragged_list_is_refused():
    with pytest.raises(hal.ArgumentError, match="this list is not an array"):
        passed([[1.0], [2.0, 3.0]], "float32")


def test_lists_feed_a_device_and_its_state(device):
    adder = model([node("Add", "x before")], {"x": [1, 2], "before": [1, 2]})
    function = hal.load(adder, device, state={"y": "before"})
    function.reset({"before": [[10, 20]]})
    assert function.evaluate({"x": [[0.5, 1.5]]})["y"].tolist() == [[10.5, 21.5]]
