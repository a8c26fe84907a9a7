import copy
import gc
import logging
import math
from collections import OrderedDict
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import hal
from hal import array as xp

SWISH = hal.portable_kernel("swish", "out = x / (1 + exp(-beta * x));", inputs="x", scalars="beta")


@pytest.fixture
def launches(device, monkeypatch):
    """How many each call that is prepared has."""
    counts, record = [], device.record_template
    monkeypatch.setattr(device, "record_template", lambda x: counts.append(len(x)) or record(x))
    return counts


def test_one_trace_serves_new_sizes_and_floats_in_one_launch(device, launches, random, capsys):
    if device.prelude is None:
        pytest.skip("it cannot compile")

    @hal.jit
    def norms(x, beta):
        print("traced")
        SWISH(x=x - beta / 2, out=(y := xp.empty_like(x)), beta=beta)
        return xp.sqrt((y * y).sum(axis=1))

    for shape, beta in [((3, 40), 1.0), ((3, 40), -0.5), ((5, 33), 2.0), ((4, 47), 1.0)]:
        x = random.standard_normal(shape, np.float32)
        y = (x - beta / 2) / (1 + np.exp(-beta * (x - beta / 2)))
        np.testing.assert_allclose(norms(device.tensor(x), beta), np.linalg.norm(y, axis=1), 1e-5)
    assert (capsys.readouterr().out, launches) == ("traced\n", [1, 1, 1])


def test_python_may_branch_on_sizes_floats_and_other_arguments(device):
    @hal.jit
    def scaled(x, gain, *, mode):
        if gain < 0 or len(x) > 2:
            return x * math.copysign(10, gain), len(x)
        return x * (gain if mode == "plain" else round(gain)), gain

    for size, gain, mode, factor, second in [
        (2, 1.5, "plain", 1.5, 1.5),
        (2, -1.5, "plain", -10, 2),
        (3, 0.0, "plain", 10, 3),
        (3, -0.0, "plain", -10, 3),
        (2, 2.5, "plain", 2.5, 2.5),
        (2, 2.5, "round", 2, 2.5),
    ]:
        y, other = scaled(xp.ones(size, device=device), gain, mode=mode)
        assert (y.numpy().tolist(), other) == ([factor] * size, second)


@pytest.mark.parametrize(
    "look",
    [lambda x: 1 if x.sum() > 0 else 0, lambda x: float(x[0]), np.asarray, lambda x: x.numpy()],
)
def test_looking_at_values_is_refused(look):
    x = xp.ones(3, device="reference")
    for function in (look, lambda _: look(x)):
        with pytest.raises(hal.StateError, match=r"values are unknown while hal\.jit traces"):
            hal.jit(function)(x)
    assert float(x.sum()) == 3


def test_tensor_that_escapes_says_so():
    hidden = logging.Logger("no walk looks inside")
    hal.jit(lambda x: setattr(hidden, "x", x))(xp.ones(3, device="reference"))
    with pytest.raises(hal.StateError, match="escaped"):
        hidden.x + 1


def test_containers_go_in_and_come_out(device):
    class Pair(NamedTuple):
        low: hal.Tensor
        high: hal.Tensor

    swap = hal.jit(lambda state: {"pair": Pair(state["pair"].high, -state["pair"].low), "n": [1]})
    state = {"pair": Pair(xp.ones(2, device=device), xp.zeros(2, device=device))}
    for expected in ([0, -1], [-1, 0], [0, 1]):
        state = swap({"pair": state["pair"]})
        assert ([float(x[0]) for x in state["pair"]], state["n"]) == (expected, [1])


def test_each_call_has_results_of_its_own_and_sees_captured_tensors_as_they_are(device):
    total, weights = xp.zeros(2, device=device), device.tensor(np.eye(2, dtype="f") * 2).freeze()

    @hal.jit
    def accumulate(x):
        total[...] += hal.ops.matmul(x, weights)
        out = device.empty(2)
        out[...] = total + device.tensor(np.float32([0, 10]))
        return out

    results = [accumulate(xp.ones(2, device=device)) for _ in range(3)]
    assert [y.numpy().tolist() for y in results] == [[2, 12], [4, 14], [6, 16]]
    assert accumulate(total).numpy().tolist() == [18, 28]


def test_tensors_that_share_memory_by_other_means_are_refused():
    memory, device = np.zeros(4), hal.device("cpu")
    add = hal.jit(lambda x, y: x.__iadd__(y))
    add(device.from_dlpack(memory[:2]), device.from_dlpack(memory[2:]))
    with pytest.raises(hal.ArgumentError, match="overlaps another of its tensors"):
        add(device.from_dlpack(memory[:2]), device.from_dlpack(memory[1:3]))


def test_scattering_and_native_kernels_update_in_order(compiling_device):
    count = hal.portable_kernel("count", "atomic_add(out(bin), 1);", inputs="bin")
    backend = compiling_device.info.backend
    first = "if (HAL_ITEM_ID == 0)" if compiling_device.work_groups else "HAL_FOR(0, i) if (i == 0)"
    negate = hal.native_kernel("negate", {backend: f"{first} args.out.data[0] *= -1;"})

    @hal.jit
    def tally(bins, counts):
        before = counts * 10
        count(bin=bins, out=counts)
        negate(out=counts)
        return before + counts

    bins, counts = compiling_device.tensor([0, 1, 1]), compiling_device.tensor(np.int32([1, 2]))
    assert tally(bins, counts).numpy().tolist() == [8, 24]
    assert counts.numpy().tolist() == [-2, 4]


VIEWS = (
    ["", "[::-1]", ".T", "[:, ::-1]"],
    ["[1:]", "[:-1]", "[::-1][1:]", ".T[1:]"],
    ["[0]", "[-1]", "[:, 1]"],
)


def random_program(random):
    """Statements that write to views of arguments and temporaries, between reads of them."""
    names, lines = ["a", "b"], []
    for number in range(random.integers(2, 8)):
        views = VIEWS[kind := random.integers(3)]
        target, x, y = (f"{random.choice(names)}{random.choice(views)}" for _ in range(3))
        value = random.choice(
            [x, f"{x} - {y}", f"{x} * 3", f"{x} + {y}.sum(-1, keepdims=True)", "5"]
        )
        if kind == 0 and value != "5" and random.random() < 0.7:
            lines.append(f"t{number} = {value}")
            names.append(f"t{number}")
        else:  # NumPy's own result is undefined for some overlaps, unless the value is a copy.
            lines.append(f"{target}[...] {random.choice(['=', '+=', '-='])} own({value})")
    results = ", ".join(f"{random.choice(names)} + {random.choice(names)}" for _ in range(2))
    return "def program(a, b):\n    " + "\n    ".join([*lines, f"return {results}, {names[-1]}"])


def compare_random_programs(device, seeds):
    for seed in seeds:
        random, ours, theirs = np.random.default_rng(seed), {"own": lambda x: x}, {"own": np.copy}
        exec(text := random_program(random), ours)
        exec(text, theirs)
        jitted, is_aliased = hal.jit(ours["program"]), seed % 3 == 0
        for size in (3, 5, 2):
            memory = random.integers(-9, 9, (2, size, size))
            tensor = device.tensor(memory)
            views = [[x[1], x[1].T if is_aliased else x[0]] for x in (tensor, memory)]
            results = [*jitted(*views[0]), tensor], [*theirs["program"](*views[1]), memory]
            for result, expected in zip(*results, strict=True):
                np.testing.assert_array_equal(result, expected, text)


def test_random_programs_that_write_in_place_agree_with_numpy():
    compare_random_programs(hal.device("reference"), range(100))


@pytest.mark.many_kernels
@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.slow)])
def test_random_programs_agree_when_compiled(compiling_device, seeds):
    compare_random_programs(compiling_device, seeds)


def test_elementwise_work_follows_a_kernel_or_an_assignment(compiling_device):
    reverse = hal.portable_kernel("reverse", "out = x(3 - i);", index="i", inputs="x")

    @hal.jit
    def both(x):
        reverse(x=x, out=(y := xp.empty_like(x)))
        z = x * 2
        z[::-1] = x
        return y + 1, z + 1

    for result in both(xp.arange(4.0, device=compiling_device)):
        assert result.numpy().tolist() == [4, 3, 2, 1]


def test_equal_numbers_of_different_types_are_told_apart():
    scaled = hal.jit(lambda x, by: x * by[0])
    x = xp.asarray([True], device="reference")
    assert [scaled(x, (one,)).dtype.kind for one in (1, 1.0, 1)] == [*"ifi"]


def test_numbers_behave_in_a_trace_as_outside():
    def function(x, s):
        return OrderedDict(a=xp.asarray(s, device=x.device), b=x[len(x) >> 1 :] * divmod(s, 2)[1])

    x = xp.arange(4.0, device="reference")
    for ours, theirs in zip(
        hal.jit(function)(x, 3.5).values(), function(x, 3.5).values(), strict=True
    ):
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


def test_other_results_and_one_tensor_for_two_outputs_are_refused():
    x = xp.ones(2, device="cpu")
    with pytest.raises(hal.ArgumentError, match="returns a SimpleNamespace"):
        hal.jit(lambda x: SimpleNamespace(y=x + 1))(x)
    pair = hal.portable_kernel("pair", "a = 1; b = 2;", outputs=("a", "b"))
    with pytest.raises(hal.ArgumentError, match="a overlaps b"):
        hal.jit(lambda x: pair(a=x, b=x))(x)


def test_a_repeated_product_is_computed_once(device, launches, random):
    if device.prelude is None:
        pytest.skip("it cannot compile")
    a, b = random.integers(-3, 4, (2, 5, 5)).astype(np.float32)
    x, y = map(device.tensor, (a, b))
    once = hal.jit(lambda x, y: (x @ y @ y) * 2)(x, y)
    twice = hal.jit(lambda x, y: x @ y @ y + x @ y @ y)(x, y)
    assert launches[0] == launches[1]
    np.testing.assert_array_equal(twice, once)
    np.testing.assert_array_equal(twice, 2 * a @ b @ b)


def test_a_product_of_frozen_tensors_is_folded(device, launches):
    if device.prelude is None:
        pytest.skip("it cannot compile")
    w = device.tensor(np.arange(9, dtype=np.float32).reshape(3, 3)).freeze()
    y = hal.jit(lambda x: x + w @ w)(device.tensor(np.ones((3, 3), np.float32)))
    assert launches == [1]
    np.testing.assert_array_equal(y, 1 + w.numpy() @ w.numpy())


def test_a_users_kernel_takes_frozen_tensors(compiling_device):
    double = hal.portable_kernel("double", "out = 2 * x;", inputs="x")
    w = compiling_device.tensor(np.arange(3, dtype=np.float32)).freeze()
    out = compiling_device.empty(3, np.float32)
    hal.jit(lambda out: double(x=w, out=out))(out)
    assert out.numpy().tolist() == [0, 2, 4]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_equal_results_are_written_and_returned_apart(device, is_frozen):
    def program(x):
        a, b, untouched = x + x, x + x, x + x
        a[0] = -1
        c = x + x
        b[1] = -2
        c += a
        return a, b, c, untouched, x + x

    array = np.arange(4, dtype=np.float32)
    x = device.tensor(array).freeze() if is_frozen else device.tensor(array)
    jitted, expected = hal.jit(lambda: program(x)), program(array)
    for _ in range(2):
        for found, wanted in zip(jitted(), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
            found[...] = 99


def test_scalars_in_a_tuple_are_not_read_back(device, monkeypatch):
    x = device.tensor(np.arange(4, dtype=np.float32))
    pair, add = (x.sum(), x.max()), hal.jit(lambda pair: pair[0] + pair[1])
    with monkeypatch.context() as patch:
        patch.setattr(device, "read", lambda *_: pytest.fail("it waits for the device"))
        results = [add(pair), add(pair), xp.stack(pair), xp.stack(pair)]
    assert [y.numpy().tolist() for y in results] == [9, 9, [6, 3], [6, 3]]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_earlier_trace_may_be_collected_during_a_later_one(device):
    x, collect = device.tensor(np.float32([1, 2])), gc.collect
    earlier = [hal.jit(lambda x, a: x * (a * 2 + 1))]
    earlier[0](x, 1.0)
    gc.disable()
    try:
        earlier.clear()
        doubled = hal.jit(lambda x: (collect(), x + x)[1])(x)
    finally:
        gc.enable()
    assert doubled.numpy().tolist() == [2, 4]


def test_an_index_out_of_range_stops_the_writes_behind_it():
    @hal.jit
    def step(count, w, x, i):
        count += 1
        w -= x[i]

    count, w, x = (hal.device("cpu").tensor(one) for one in ([0], [10, 20], [1, 2, 3]))
    with pytest.raises(hal.BoundsError):
        step(count, w, x, x.device.tensor([1, 7]))
    assert (count.tolist(), w.tolist()) == ([1], [10, 20])
    step(count, w, x, x.device.tensor([1, -1]))
    assert (count.tolist(), w.tolist()) == ([2], [8, 17])


def test_a_copy_of_a_scalar_is_not_taken_for_a_view(device):
    @hal.jit
    def increment(x):
        x += 1
        return x

    scalar, view = copy.copy(device.tensor(np.float32([1, 2])).sum()), xp.zeros((), device=device)
    assert [float(x) for x in (increment(scalar), increment(view), scalar, view)] == [4, 1, 3, 1]


@pytest.mark.parametrize("make", [xp.arange, xp.asarray])
@pytest.mark.parametrize(("dtype", "size"), [(np.uint8, 300), (np.float16, 70_000)])
def test_an_extent_that_a_dtype_cannot_hold_raises(device, make, dtype, size):
    from_length = hal.jit(lambda x: make(x.shape[0], dtype=dtype))
    assert from_length(device.empty(200)).tolist() == make(200).tolist()
    with pytest.raises(hal.DTypeError, match="cannot hold"):
        from_length(device.empty(size))


def test_a_kernel_that_could_fault_stops_later_writes_only_if_it_does():
    shift = hal.portable_kernel("shift", "out = x(i + n);", index="i", inputs="x", scalars="n")

    @hal.jit
    def add_shifted(w, x, n):
        shift(x=x, out=(shifted := xp.empty_like(w)), n=n)
        w += shifted

    w, x = (hal.device("cpu").tensor(np.float32(one)) for one in ([10, 20], [1, 2, 3]))
    add_shifted(w, x, np.int32(1))
    with pytest.raises(hal.BoundsError):
        add_shifted(w, x, np.int32(2))
    add_shifted(w, x, np.int32(0))
    assert w.tolist() == [13, 25]
