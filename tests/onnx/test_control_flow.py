"""Branches, loops, sequences, local functions, and shapes that follow from data."""

import pickle
import signal
import threading

import numpy as np
import onnx
import pytest

import hal
from flows import BRANCH, COLLATZ, ENDLESS, POWERS, W
from hal.function.compiling import Compiler
from models import from_text, onnx_runtime


@pytest.fixture
def compilations(monkeypatch):
    made, original = [], Compiler.compile
    monkeypatch.setattr(Compiler, "compile", lambda *given: made.append(1) or original(*given))
    return made


def assert_as_onnx_runtime(function, proto, feeds):
    expected = onnx_runtime(proto, feeds)
    for name, y in function.evaluate(feeds).items():
        np.testing.assert_allclose(y, expected[name], 1e-5, 1e-6, strict=True)


def test_branch_in_a_loop_reads_outer_values_and_is_compiled_once(device, compilations):
    function = hal.load(from_text(COLLATZ), device)
    outputs = function.evaluate({"start": 6, "most": 100, "factor": 3})
    assert (outputs["last"], outputs["path"].tolist()) == (1, [6, 3, 10, 5, 16, 8, 4, 2])
    compilations.clear()
    outputs = function.evaluate({"start": 7, "most": 3, "factor": 5})
    assert (outputs["last"], outputs["path"].tolist()) == (9, [7, 36, 18])
    assert not compilations


def test_condition_that_is_false_at_the_start_makes_no_trip(device):
    outputs = hal.load(from_text(COLLATZ), device).evaluate({"start": 1, "most": 9, "factor": 3})
    assert outputs["last"] == 1
    np.testing.assert_array_equal(outputs["path"], np.empty(0, np.int64), strict=True)


@pytest.mark.parametrize("trips", [0, -1, 1, 3])
def test_stacked_outputs_keep_their_rank(device, random, trips):
    h = x = random.standard_normal((2, 4), np.float32)
    outputs = hal.load(from_text(POWERS, {"w": W}), device).evaluate({"x": x, "trips": trips})
    stack = np.reshape([2 * (h := np.tanh(h @ W)) for _ in range(trips)], (-1, 2, 4)).astype("f")
    np.testing.assert_allclose(outputs["all"], stack, atol=1e-5, strict=True)
    np.testing.assert_allclose(outputs["last"], h, atol=1e-5)


def test_branches_may_differ_in_shape_and_alternate(device, random, compilations):
    function = hal.load(proto := from_text(BRANCH, {"w": W}), device)
    for step, rows in enumerate([3, 3, 5, 7, 2, 3]):
        feeds = {"x": random.standard_normal((rows, 4), np.float32), "wide": np.array(step % 2 > 0)}
        assert_as_onnx_runtime(function, proto, feeds)
    assert len(compilations) == 3  # Up to the condition, and after it either way.


def test_branch_that_is_not_taken_may_be_impossible(device):
    proto = from_text("""(float[N] x) => (float[] y) <int64 six = {6}, int64[2] grid = {2, 3}> {
        size = Size(x) fits = Equal(size, six)
        y = If(fits) <then_branch = a () => (float[] z) { z = Reshape(x, grid) },
                      else_branch = b () => (float[] z) { z = Neg(x) }> }""")
    function = hal.load(proto, device)
    shapes = [function.evaluate({"x": np.ones(n, "f")})["y"].shape for n in (5, 6, 7)]
    assert shapes == [(5,), (2, 3), (7,)]


def test_many_conditions_in_a_row_do_not_multiply(compilations):
    steps = "".join(
        f"""i{k} = Constant<value_int = {k}>() c{k} = Gather(flags, i{k})
        v{k + 1} = If(c{k}) <then_branch = a () => (int64 z) {{ z = Add(v{k}, i{k}) }},
                             else_branch = b () => (int64 z) {{ z = Add(v{k}, v{k}) }}>"""
        for k in range(10)
    )
    function = hal.load(from_text(f"(bool[10] flags, int64 v0) => (int64 v10) {{{steps}}}"), "cpu")
    for flags in np.random.default_rng(0).random((60, 10)) < 0.5:
        expected = 1
        for k, flag in enumerate(flags):
            expected += k if flag else expected
        assert function.evaluate({"flags": flags, "v0": 1})["v10"] == expected
    assert len(compilations) == 21  # Of 2,047 if each path had its own.


def test_carried_value_may_grow_and_a_list_may_be_filled(device):
    proto = from_text("""(float[N] x, int64 trips) => (float[] grown, float[] joined) {
        empty = SequenceEmpty<dtype = 1>()
        grown, list = Loop(trips, "", x, empty) <body = step
                (int64 trip, bool going, float[] a, seq(float[]) items) =>
                (bool more, float[] b, seq(float[]) longer) {
            more = Identity(going) squares = Mul(a, a) b = Concat<axis = 0>(squares, x)
            longer = SequenceInsert(items, b) }>
        joined = ConcatFromSequence<axis = 0>(list) }""")
    function = hal.load(proto, device)
    for trips in (3, 1, 4):
        assert_as_onnx_runtime(
            function, proto, {"x": np.float32([1, 0.5]), "trips": np.array(trips)}
        )


def test_scan_takes_axes_and_directions(device, random):
    proto = from_text("""(float[3] first, float[3, T] x) => (float[] last, float[] sums) {
        last, sums = Scan(first, x) <num_scan_inputs = 1, scan_input_axes = [1],
                scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = step (float[3] sum, float[3] item) => (float[3] next, float[3] shown) {
                next = Add(sum, item) shown = Identity(next) }> }""")
    function = hal.load(proto, device)
    for steps in (5, 0):
        x = random.integers(9, size=(3, steps)).astype("f")
        outputs = function.evaluate({"first": np.ones(3, "f"), "x": x})
        np.testing.assert_array_equal(
            outputs["sums"], 1 + x[:, ::-1].cumsum(1)[:, ::-1], strict=True
        )
        np.testing.assert_array_equal(outputs["last"], 1 + x.sum(1))


@pytest.mark.many_kernels
def test_shapes_from_data_are_not_planned_again(device, random, compilations):
    proto = from_text("""(float[N] x, int64[1] k) => (int64[] places, float[] best, float[] kinds)
        <float zero = {0}> {
        positive = Greater(x, zero) places = NonZero(positive) kept = Compress(x, positive)
        best, unused = TopK(kept, k) whole = Round(kept) kinds = Unique(whole) }""")
    function = hal.load(proto, device)
    for count in range(60, 70):
        feeds = {"x": 4 * random.standard_normal(count, np.float32), "k": np.array([count - 57])}
        assert_as_onnx_runtime(function, proto, feeds)
        if count == 64:
            compilations.clear()
    assert not compilations


def test_local_functions_nest_and_take_attributes(device):
    proto = from_text("""(float[2] x) => (float[] y) {
            a = local.Twice<slope = 0.5>(x) y = local.Leak(a) }
        <domain: "local", opset_import: ["": 23]>
        Leak <slope: float = 0.125> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
        <domain: "local", opset_import: ["": 23, "local": 1]>
        Twice <slope> (x) => (y) {
            a = local.Leak<slope: float = @slope>(x) y = local.Leak<slope: float = @slope>(a) }""")
    assert hal.load(proto, device).evaluate({"x": [-32, 3]})["y"].tolist() == [-1, 3]


def test_function_that_calls_itself_is_refused():
    proto = from_text("""(float x) => (float y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again(x) }""")
    with pytest.raises(hal.HalError, match="levels of graphs and functions"):
        hal.load(proto, "reference")


def test_fault_inside_a_loop_names_both_nodes():
    text = POWERS.replace("last, all = Loop", '["outer"] last, all = Loop')
    function = hal.load(from_text(text.replace("product =", '["inner"] product ='), {"w": W[:3]}))
    with pytest.raises(hal.ShapeError, match=r'"outer".*"inner"'):
        function.evaluate({"x": np.ones((2, 4), "f"), "trips": 1})


def test_read_looks_inside_branches_and_loops(device, random):
    x, branch = (
        random.standard_normal((2, 4), np.float32),
        hal.load(from_text(BRANCH, {"w": W}), device),
    )
    branch.evaluate({"x": x, "wide": True})
    np.testing.assert_allclose(branch.read("grown"), np.exp(np.tanh(x)), 1e-5)
    with pytest.raises(hal.StateError, match="did not run"):
        branch.read("product")
    collatz = hal.load(from_text(COLLATZ), device)
    collatz.evaluate({"start": 6, "most": 4, "factor": 3})
    assert (collatz.read("rest"), collatz.read("product")) == (1, 15)  # Of the last trip.


def test_function_with_graphs_is_pickled():
    twin = pickle.loads(pickle.dumps(hal.load(from_text(COLLATZ), "cpu")))
    assert twin.evaluate({"start": 3, "most": 2, "factor": 3})["last"] == 5


def test_endless_loop_is_interrupted(device):
    function = hal.load(from_text(ENDLESS), device)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        function.evaluate({"x": 1})
    function.close()
    with pytest.raises(hal.StateError, match="closed"):
        function.evaluate({"x": 1})


def test_endless_loop_is_cancelled(device):
    function = hal.load(from_text(ENDLESS), device)
    worker = hal.Worker(lambda context: function.evaluate({"x": 1}), device).start()
    threading.Timer(0.3, worker.context.cancel.set).start()
    with pytest.raises(hal.CancelledError, match="Loop"):
        worker.result(60)


def test_too_many_conditions_on_values_are_refused_at_load():
    def chain(measure):
        links = (
            f"""m{k} = {measure}(x{k}) c{k} = Cast<to = 9>(m{k}) x{k + 1} = If(c{k}) <
            then_branch = a () => (float[] r) {{ r = Neg(x{k}) }},
            else_branch = b () => (float[] r) {{ r = Abs(x{k}) }}>"""
            for k in range(1100)
        )
        return from_text(f"(float[N] x0) => (float[] x1100) {{ {' '.join(links)} }}")

    with pytest.raises(hal.UnsupportedError, match=r"1,100 .* the limit is 1,000"):
        hal.load(chain("ReduceMax"), "reference")
    assert hal.load(chain("Size"), "reference").outputs[0].name == "x1100"


def test_a_count_of_trips_is_an_integer():
    proto = from_text("""(float trips, float x) => (float y) {
        y = Loop(trips, "", x) <body = step (int64 k, bool go, float a) => (bool on, float b) {
            on = Identity(go) b = Add(a, a) }> }""")
    with pytest.raises(hal.ModelError, match="trips must be an integer"):
        hal.load(proto, "reference").evaluate({"trips": 2.0, "x": 1.0})


def test_output_that_a_scan_drops_is_not_taken_for_later_indices(device):
    proto = from_text("""(float[3, 4] x, float[4] start, int64[1] i) => (float[1, 4] y) {
        last, sums = Scan(start, x) <num_scan_inputs = 1, body = step (float[4] a, float[4] row)
            => (float[4] b, float[4] c) { b = Add(a, row) c = Identity(b) }>
        j = Abs(i) y = Gather(sums, j) }""")
    proto.graph.node[0].output[0] = ""
    y = hal.load(proto, device)(np.ones((3, 4), "f"), np.ones(4, "f"), np.array([1]))
    assert y.tolist() == [[3, 3, 3, 3]]


def test_extent_that_is_named_as_a_loops_own_stays_apart(device):
    proto = from_text("""(float[n] x, int64 trips) => (float[] y, float[] z) {
        y = Loop(trips, , x) <body = step (int64 i, bool go, float[] v) => (bool on, float[] w) {
            on = Identity(go) w = Concat<axis = 0>(v, v) }>
        z = Neg(x) }""")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "y[0]"
    y, z = hal.load(proto, device)(np.float32([1, 2]), np.array(1))
    assert (y.tolist(), z.tolist()) == ([1, 2, 1, 2], [-1, -2])


def test_tensor_that_is_named_as_an_item_of_a_sequence_stays_apart(device):
    proto = from_text("""(float[2] x, int64 trips) => (float[] y) {
        s = SequenceConstruct(x, x) other = Neg(x)
        y = Loop(trips, , x) <body = step (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
            on = Identity(go) item = SequenceAt(s, i) w = Sub(item, other) }> }""")
    _, negation, loop = proto.graph.node
    negation.output[0] = loop.attribute[0].g.node[2].input[1] = "s[0]"
    assert hal.load(proto, device)(np.float32([1, 2]), np.array(1)).tolist() == [2, 4]


def test_zero_point_that_a_branch_gives_keeps_its_four_bits(device):
    proto = from_text("""(float[4] x, bool c) => (float[4] y) <float one = {1}> {
        zero = If(c) <then_branch = p () => (int4 a) { a = Identity(narrow) },
                      else_branch = q () => (int4 b) { b = Identity(narrow) }>
        levels = QuantizeLinear(x, one, zero) y = DequantizeLinear(levels, one, zero) }""")
    proto.graph.initializer.append(
        onnx.helper.make_tensor("narrow", onnx.TensorProto.INT4, [], [0])
    )
    y = hal.load(proto, device)(np.float32([0, 5, 10, 20]), np.array(True))
    assert y.tolist() == [0, 5, 7, 7]
