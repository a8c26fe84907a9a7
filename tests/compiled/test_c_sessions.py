"""A library for C with dynamic shapes, state and several segments gives Python's bits."""

import re
import subprocess

import numpy as np
import onnx
import pytest

import hal
from c_callers import Session, build, link
from flows import BRANCH, W
from hal.cli import main
from models import from_text

DECODER = """(int64[1, T] input_ids, int64[1, T] position_ids, float[1, 2, past, 4] keys) =>
             (float[1, T, 50] logits, float[1, 2, total, 4] longer) <int64[4] heads = {1, -1, 2, 4},
                                                                    int64[3] rows = {1, -1, 8}> {
    word = Gather(words, input_ids) place = Gather(places, position_ids) x = Add(word, place)
    split = Reshape(x, heads) query = Transpose<perm = [0, 2, 1, 3]>(split)
    longer = Concat<axis = 2>(keys, query) mixed = Attention(query, longer, longer)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed) joined = Reshape(back, rows)
    logits = MatMul(joined, head) }"""


def decoder():
    random, shapes = (
        np.random.default_rng(0),
        {"words": (50, 8), "places": (200, 8), "head": (8, 50)},
    )
    return from_text(DECODER, {k: random.standard_normal(x, np.float32) for k, x in shapes.items()})


def tokens(start, end):
    positions = np.arange(start, end)[None]
    return {"input_ids": positions * 7 % 50, "position_ids": positions}


def both(folder, proto, options="", state=None):
    return Session(build(folder, proto, options)), hal.load(proto, "cpu", state=state)


def assert_same(session, function, feeds):
    given, right = session.evaluate(feeds), function.evaluate(feeds)
    assert list(given) == list(right), given
    for name, y in right.items():
        np.testing.assert_array_equal(given[name], y, strict=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    options = "--extent T=1:40 --extent past=0:200 --state longer=keys"
    return build(tmp_path_factory.mktemp("decoder"), decoder(), options)


@pytest.fixture
def pair(built):
    return Session(built), hal.load(decoder(), "cpu", state={"longer": "keys"})


def test_c_example_generates_the_loaded_models_tokens(built, pair):
    text, seen = [3, 1, 4], 0
    for _ in range(100):
        feeds = tokens(seen, len(text)) | {"input_ids": [text[seen:]]}
        seen = len(text)
        text.append(int(pair[1].evaluate(feeds)["logits"][0, -1].argmax()))
    printed = subprocess.check_output([link(built, "generate"), "100", "3", "1", "4"])
    assert list(map(int, printed.split())) == text[3:]
    assert len(set(text)) > 10


def test_cache_is_no_input_and_dynamic_extents_are_minus_one(pair):
    session, _ = pair
    assert session.inputs == {"input_ids": [1, -1], "position_ids": [1, -1]}
    assert session.outputs == {"logits": [1, -1, 50], "longer": [1, 2, -1, 4]}
    buffers = session.ffi.new("model_buffer[2]")
    status = session.library.model_evaluate(session.handle, buffers, buffers)
    assert session.named(status) == "NEEDS_SESSION"


def test_cache_grows_by_any_length_and_starts_again(pair):
    for lengths in ([1, 1, 1, 2, 40, 1, 17, 3, 3, 33], [5, *[1] * 70], [1, 9]):
        for end, length in zip(np.cumsum(lengths), lengths, strict=True):
            assert_same(*pair, tokens(end - length, end))
        for one in pair:
            one.reset()


def test_failed_evaluation_leaves_the_state_and_has_no_outputs(pair):
    session, _ = pair
    assert_same(*pair, tokens(0, 3))
    for ids, status in [
        (np.full((1, 40), 50), "OUT_OF_BOUNDS"),
        (np.zeros((1, 40), np.int32), "BAD_BUFFER"),
        (np.zeros((1, 39), np.int64), "BAD_SHAPE"),
        (np.zeros((2, 20), np.int64), "BAD_SHAPE"),
        (np.zeros(40, np.int64), "BAD_SHAPE"),
    ]:
        assert session.evaluate(tokens(3, 43) | {"input_ids": ids}) == status
        assert session.output(0) == "BAD_ARGUMENT"
    assert_same(*pair, tokens(3, 4))


def test_saved_cache_takes_another_session_there(built, pair):
    session, function = pair
    saved, other = function.evaluate(tokens(0, 6))["longer"], Session(built)
    assert other.set("keys", saved) == "OK"
    assert other.set("keys", saved[:, :1]) == "BAD_SHAPE"
    assert other.set("input_ids", saved) == "BAD_ARGUMENT"
    for start in (6, 8):
        session.evaluate(tokens(0, 5))
        assert_same(other, function, tokens(start, start + 2))


def test_state_starts_at_its_weight_or_at_zeros_or_must_be_set(tmp_path):
    text = """(float[N] x, float[N] total, float[2] scale, float[M] last) =>
              (float[N] sum, float[2] doubled, float[M] negated) {
        sum = Add(total, x) doubled = Add(scale, scale) negated = Neg(last) }"""
    links = {"sum": "total", "doubled": "scale", "negated": "last"}
    options = " ".join(f"--state {y}={x}" for y, x in links.items())
    proto = from_text(text, {"scale": np.float32([1, 3])})
    session, function = both(tmp_path, proto, f"{options} --extent N=2:9 --extent M=2:9", links)
    for length in (3, 7):
        feeds, last = {"x": np.arange(length, dtype=np.float32)}, np.float32([4, 5, 6])
        assert session.evaluate(feeds) == "BAD_SHAPE"
        assert session.set("last", last) == "OK"
        function.reset({"last": last})
        for _ in range(3):
            assert_same(session, function, feeds)
        session.reset()


def test_branches_follow_the_values(tmp_path, random):
    pair = both(tmp_path, from_text(BRANCH, {"w": W}), "--extent N=1:30")
    for rows, wide in [(1, True), (1, False), (9, False), (9, True), (30, True), (2, False)] * 2:
        assert_same(*pair, {"x": random.standard_normal((rows, 4), np.float32), "wide": wide})


def test_lengths_follow_the_values(tmp_path, random):
    text = "(int32[N] x) => (int64[1, M] y) { y = NonZero(x) }"
    pair = both(tmp_path, from_text(text), "--extent N=2:50")
    for x in ([0, 0], [0, 1, 0], random.integers(2, size=50), [1] * 7, [0] * 9):
        assert_same(*pair, {"x": np.int32(x)})


def test_arithmetic_on_sizes_is_pythons(tmp_path):
    text = """(float[N] x) => (int64[1] quotient, int64[1] rest, float[1] real, float[] tail)
              <int64[1] k = {7}, int64[1] d = {-3}, int64[1] end = {9223372036854775807}> {
        n = Shape(x) less = Sub(k, n) quotient = Div(less, d) rest = Mod(less, d)
        real = Cast<to = 1>(less) tail = Slice(x, d, end) }"""
    pair = both(tmp_path, from_text(text), "--extent N=2:20")
    for length in range(2, 21):
        assert_same(*pair, {"x": np.arange(length, dtype=np.float32)})


def test_size_that_overflows_is_a_status(tmp_path):
    text = "(float[1] x, int64[2] shape) => (float[A, B] y) { y = Expand(x, shape) }"
    session, function = both(tmp_path, from_text(text))
    for shape in ([2**32, 2**32], [2**63 - 1, 2], [-(2**63), 2], [-1, 5]):
        assert session.evaluate({"x": np.float32([1]), "shape": np.int64(shape)}) == "BAD_SHAPE"
        assert_same(session, function, {"x": np.float32([2]), "shape": np.int64([3, 5])})


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        ("() => (float[4, 4] y) { y = Neg(w) }", {}),
        ("(float[N] x) => (int64[1] y) { y = Shape(x) }", {"x": np.ones(5, np.float32)}),
    ],
)
def test_model_needs_no_input_and_no_kernel(tmp_path, text, feeds):
    assert_same(*both(tmp_path, from_text(text, {"w": W})), feeds)


def test_input_that_is_extended_stays_an_input_unless_it_is_state(tmp_path):
    text = "(float[n, 2] a, float[1, 2] b) => (float[more, 2] y) { y = Concat<axis = 0>(a, b) }"
    session, function = both(tmp_path, from_text(text), "--extent n=2:3")
    for rows in (3, 2):
        assert_same(session, function, {"a": np.ones((rows, 2), "f"), "b": np.zeros((1, 2), "f")})


def test_state_that_cannot_take_its_output_is_refused(tmp_path, capsys):
    text = "(float[n, 2] a, float[1, 2] b) => (float[more, 2] y) { y = Concat<axis = 0>(a, b) }"
    onnx.save(from_text(text), source := tmp_path / "model.onnx")
    assert main(["compile", str(source), "--c", str(tmp_path), "--extent=n=0", "--state=y=a"])
    assert "cannot feed" in capsys.readouterr().err


def test_cache_that_slides_is_copied(tmp_path, random):
    text = """(float[2, T] x, float[2, past] keys) => (float[2, kept] recent)
              <int64[1] from = {-5}, int64[1] to = {99}, int64[1] axis = {1}> {
        all = Concat<axis = 1>(keys, x) recent = Slice(all, from, to, axis) }"""
    options = "--extent T=1:4 --extent past=0:5 --state recent=keys"
    pair = both(tmp_path, from_text(text), options, {"recent": "keys"})
    for length in (1, 3, 4, 1, 2):
        assert_same(*pair, {"x": random.standard_normal((2, length), np.float32)})


def test_each_evaluation_draws_other_random_numbers(tmp_path):
    text = "(float[1000] x) => (float[1000] y) { y = RandomUniformLike(x) }"
    session, feeds = Session(build(tmp_path, from_text(text))), {"x": np.zeros(1000, np.float32)}
    draws = np.array([session.evaluate(feeds)["y"] for _ in range(10)])
    assert len(np.unique(draws)) > 9900
    assert 0.45 < draws.mean() < 0.55


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("", "takes Python.*--extent"),
        ("--state y", "OUTPUT=INPUT"),
        ("--state y=z", "The outputs are"),
    ],
)
def test_refusal_names_its_cause_and_leaves_no_library(tmp_path, capsys, options, complaint):
    text = """(float[N] x) => (float[] y) {
        n = Shape(x) real = Cast<to = 1>(n) root = Sqrt(real) side = Cast<to = 7>(root)
        y = ConstantOfShape(side) }"""
    onnx.save(from_text(text), source := tmp_path / "model.onnx")
    assert main(["compile", str(source), "--c", str(tmp_path), *options.split()])
    assert re.search(complaint, capsys.readouterr().err)
    assert list(tmp_path.iterdir()) == [source]
