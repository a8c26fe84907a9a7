"""A compiled model takes every size within its extents, and every path through its branches."""

import itertools
import operator

import numpy as np
import pytest

import hal
from compiling import assert_same_bits, classifier, compiled, images
from hal.deploy.extents import likely_caches
from hal.deploy.regions import Region, Space
from hal.onnx.importing import import_model
from hal.runtime.assembler import Assembler
from hal.symbolic.expression import Assuming, Guards, formula, sizes_of, variable
from hal.symbolic.extent import computed, extent_of
from models import from_text

WORDS = np.random.default_rng(0).standard_normal((50, 8), np.float32)
DECODER = """(int64[1, 2, T] ids, float[1, 2, seen, 8] keys)
        => (float[1, 2, T, 8] y, float[1, 2, total, 8] longer) {
    x = Gather(words, ids) longer = Concat<axis = 2>(keys, x) y = Attention(x, longer, longer) }"""


def random_extent(random, depth=3):
    if not depth or random.random() < 0.2:
        return extent_of(variable(random.choice(list("abc"))))
    a, b = (random_extent(random, depth - 1) for _ in range(2))
    number = int(random.integers(2, 9))
    return random.choice(
        [
            lambda: a + b,
            lambda: a - number * b,
            lambda: a * b,
            lambda: (a + 1) // number,
            lambda: a % number,
            lambda: computed(operator.floordiv, a, b * b + 1),
            lambda: computed(operator.mod, a, b * b + 1),
            lambda: computed(max, a, b, number),
            lambda: computed(min, a, b),
            lambda: computed(pow, a, 2, number),  # A call into Python.
        ]
    )()


@pytest.mark.parametrize("seed", range(20))
def test_bytecode_computes_what_formulas_do(seed):
    random = np.random.default_rng(seed)
    assembler = Assembler(extent_of(variable(name)) for name in "abc")
    extents = [random_extent(random) for _ in range(10)]
    registers, code = list(map(assembler.register, extents)), assembler.finish()
    for numbers in random.integers(2, 1000, (20, 3)).tolist():
        sizes, found = sizes_of(dict(zip("abc", numbers, strict=True))), code.run((*numbers,), {})
        assert [found[k] for k in registers] == list(map(sizes.concrete, extents))
    assert code.run((2, 1, 2), {}) is None


def test_a_call_into_python_waits_for_the_guards_before_it():
    n = extent_of(variable("n"))
    assembler, is_five = Assembler([n]), formula(operator.eq, n, 5)
    first, second = assembler.choose((Guards(((is_five, False),)), Guards(())))
    share, code = assembler.register(formula(divmod, 7, n - 5), first), assembler.finish()
    assert operator.itemgetter(first, second)(code.run((5,), {})) == (0, 1)
    assert operator.itemgetter(first, second, share)(code.run((7,), {})) == (1, 0, (3, 1))


@pytest.mark.parametrize("seed", range(20))
def test_exploring_finds_every_outcome_that_trying_all_sizes_does(seed):
    random, space, found = np.random.default_rng(seed), Space(), set()
    pairs = [(random_extent(random, 2), random_extent(random, 2)) for _ in range(4)]
    for name in "abc":
        space.add(name, np.arange(2, 14))

    def outcome(values):
        return tuple(bool(a < b if k % 2 else a == b) for k, (a, b) in enumerate(values))

    def visit(point):
        with Assuming(sizes_of(point)) as assumed:
            found.add(outcome(pairs))
        return assumed.guards, ()

    Region(space).explore(visit)
    points = (dict(zip("abc", x, strict=True)) for x in itertools.product(range(2, 14), repeat=3))
    assert found == {outcome(map(sizes_of(point).concrete, pairs)) for point in points}


def test_default_extents_take_squares_and_all_else(tmp_path, random):
    path = compiled(tmp_path, classifier(), "--device cpu")
    sides = [*((n, n) for n in (*range(1, 20), 224, 320)), *random.integers(1, 90, (60, 2))]
    assert_same_bits(path, (images(1 + k % 3, 3, *one) for k, one in enumerate(sides)))


@pytest.mark.many_kernels
def test_branches_and_shapes_may_follow_from_values(compiling_device, tmp_path):
    proto = from_text("""(float[n] x, bool doubles) => (float[m] y) {
        z = If(doubles) <then_branch = a () => (float[n] sum) { sum = Add(x, x) },
                         else_branch = b () => (float[n] opposite) { opposite = Neg(x) }>
        zero = Constant<value_float = 0.0>()  is_kept = Greater(z, zero)  y = Compress(z, is_kept)
    }""")
    options = f"--device {compiling_device.info.spec} --extent n=4:6"
    function = hal.load(compiled(tmp_path, proto, options), compiling_device)
    for x, doubles in itertools.product([[1, 2, 3, 4], [0, -1, 5, -2, 0]], [True, False]):
        expected = [one for one in np.multiply(x, 2 if doubles else -1) if one > 0]
        assert function.evaluate({"x": x, "doubles": doubles})["y"].tolist() == expected
        assert function.read("y").tolist() == expected


def test_a_decoder_appends_in_place_or_takes_its_cache_as_an_input(tmp_path, random):
    path = compiled(tmp_path, from_text(DECODER, {"words": WORDS}), "--device cpu")
    stored, loaded = (
        hal.load(one, "cpu", state={"longer": "keys"}) for one in (path, path.with_suffix(".onnx"))
    )
    plain, keys, buffers = hal.load(path), np.zeros((1, 2, 0, 8), np.float32), set()
    for count in [5, *[1] * 60, 9, 1]:
        feeds = {"ids": random.integers(50, size=(1, 2, count))}
        expected = loaded.evaluate(feeds)
        np.testing.assert_equal(stored.evaluate(feeds), expected)
        np.testing.assert_equal(plain.evaluate({**feeds, "keys": keys}), expected)
        keys = expected["longer"]
        buffers.update(stored._state.values.caches.blocks)
    assert len(buffers) <= 4  # It doubles from 10 tokens to 80.


_BRANCHES = """y = If(c) <then_branch = t () => (float[] a) { a = Neg(x) },
                          else_branch = e () => (float[] b) { b = Abs(x) }>"""
AWKWARD = {
    "a ratio of floats": f"""(float[h, w] x) => (float[?, ?] y) {{
        shape = Shape(x)  sides = Cast<to = 1>(shape)  high, wide = Split<num_outputs = 2>(sides)
        ratio = Div(high, wide)  most = Constant<value_float = 1.5>()  c = Greater(ratio, most)
        {_BRANCHES} }}""",
    "an error at a pinned size": """(float[h, w] x) => (float[?, ?] y) {
        rows = SplitToSequence(x)  k = Constant<value_int = 4>()  y = SequenceAt(rows, k) }""",
    "a concat that is no cache": """(float[h, w] x) => (float[h, longer] y) {
        both = Concat<axis = 1>(x, x)  y = Softmax(both) }""",
}


@pytest.mark.parametrize("name", AWKWARD)
def test_all_sizes_that_the_model_takes_give_its_bits(tmp_path, random, name):
    options = "--device cpu --extent h=5:8 --extent h=2:4 --extent w=2,5,40"
    path = compiled(tmp_path, from_text(AWKWARD[name], opset=18), options)
    shapes = itertools.product(range(5, 9), [2, 5, 40])
    assert_same_bits(path, ({"x": random.standard_normal(x, np.float32)} for x in shapes))


def test_extents_that_must_be_equal_leave_nothing_unproven(tmp_path, caplog):
    text = "(float[?, ?] a, float[?, ?] b) => (float[?, ?] y) { y = Add(a, b) }"
    feeds = {"a": np.ones((3, 700), np.float32), "b": np.ones((3, 700), np.float32)}
    assert_same_bits(compiled(tmp_path, from_text(text), "--device cpu"), [feeds])
    assert not caplog.records


def test_a_name_may_begin_with_a_minus():
    proto = from_text("(float[n] x) => (float[?] y) { y = Neg(x) }")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "-n"
    assert hal.load(proto, "cpu").evaluate({"x": [1, 2, 3]})["y"].tolist() == [-1, -2, -3]


def test_cache_is_found_behind_a_long_chain_of_branches():
    branches = "then_branch = a () => (v{0}) {{}}, else_branch = b () => (v{0}) {{}}"
    chain = " ".join(f"v{k + 1} = If(c) <{branches.format(k)}>" for k in range(60))
    text = f"""(float[seen, 2] old, float[1, 2] x, bool c) => (float[total, 2] v60) {{
        v0 = Concat<axis = 0>(old, x) {chain} }}"""
    model = import_model(from_text(text), hal.device("cpu").registry.onnx_rules)
    assert likely_caches(model) == {"old": 0}
