"""On `cpu`, kernels read a large input where it lies, and write straight to the result."""

import numpy as np
import pytest

import hal
from arrays import sample
from models import model, node

SHAPE = (300, 256)


def loaded(nodes, outputs="y"):
    return hal.load(model(nodes, {"x": SHAPE}, outputs), "cpu")


def unaligned(x):
    shifted = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    shifted[...] = x
    return shifted


def test_neither_input_nor_result_passes_through_the_arena(random):
    function, x = loaded([node("Neg", "x")]), sample(random, SHAPE)
    function(x)
    (instance,) = function._executor._idle
    for block in instance.arena.blocks.values():
        block.allocation.handle[:] = 7
    np.testing.assert_array_equal(function(x), -x)
    assert all((block.allocation.handle == 7).all() for block in instance.arena.blocks.values())


@pytest.mark.parametrize(
    "form", [np.copy, np.asfortranarray, unaligned, lambda x: x.astype(">f4"), lambda x: x[::-1]]
)
def test_each_result_is_its_own_whatever_the_input_is_like(random, form):
    function, inputs = loaded([node("Neg", "x")]), [form(sample(random, SHAPE)) for _ in range(3)]
    before, results = [x.copy() for x in inputs], list(map(function, inputs))
    np.testing.assert_array_equal(results, np.negative(before))
    np.testing.assert_array_equal(inputs, before)
    np.testing.assert_array_equal(function.read("y"), results[-1])


def test_results_that_are_an_input_or_each_other_share_no_memory(random):
    nodes = [node("Identity", "x", "a"), node("Neg", "x", "b"), node("Identity", "b", "c")]
    a, b, c = loaded(nodes, "a b c")(x := sample(random, SHAPE))
    np.testing.assert_array_equal([a, b, c], [x, -x, -x])
    assert not np.shares_memory(a, x)
    assert not np.shares_memory(b, c)


def test_a_later_segment_sees_the_input(random):
    nodes = [node("NonZero", "x", "at"), node("Size", "at", "n"), node("CastLike", "n x", "f")]
    function, x = loaded([*nodes, node("Add", "x f")]), np.zeros(SHAPE, "f")
    for count in (3, 5):
        x[0, :count] = 1
        np.testing.assert_array_equal(function(x), x + 2 * count)
