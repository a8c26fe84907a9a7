"""Operators and `hal.array`, against NumPy. Many are traced as one function, to compile little."""

import operator

import numpy as np
import pytest

import hal
from hal import array as xp

OF_FLOATS = """abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf
isnan log log10 log1p log2 negative positive reciprocal round sign sin sinh sqrt square tan tanh
trunc"""
OF_TWO = """add divide equal floor_divide greater greater_equal less less_equal logical_and
logical_or logical_xor maximum minimum multiply not_equal remainder subtract"""
OF_BITS = "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
FLOATS = np.float32([0, -0.0, 0.3, -0.7, 1, -1, 1.5, 2.5, -7, 20, np.inf, -np.inf, np.nan])
INTEGERS = np.int32([0, 1, -1, 2, -7, 31, 32, 100, 2**31 - 1, -(2**31)])


def assert_like_numpy(ours, expected, name=""):
    assert (ours.shape, ours.dtype) == (np.shape(expected), expected.dtype), name
    tolerance = 16 * np.finfo(ours.dtype).eps if ours.dtype.kind == "f" else 0
    np.testing.assert_allclose(ours.numpy(), expected, rtol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("names", "values", "count"),
    [
        (OF_FLOATS, FLOATS, 1),
        (f"{OF_TWO} atan2 copysign hypot pow", FLOATS, 2),
        (f"{OF_TWO} {OF_BITS}", INTEGERS, 2),
        ("abs bitwise_invert floor isfinite logical_not negative sign square", INTEGERS, 1),
    ],
    ids=["floats", "pairs of floats", "pairs of integers", "integers"],
)
def test_elementwise_functions(device, names, values, count):
    operands = [x.copy() for x in np.meshgrid(*[values] * count)]

    @hal.jit
    def every(*tensors):
        tensors = [+x for x in tensors]  # Each step then has a producer, and few kernels are left.
        return {name: getattr(xp, name)(*tensors) for name in names.split()}

    for name, result in every(*map(device.tensor, operands)).items():
        with np.errstate(all="ignore"):
            assert_like_numpy(result, getattr(np, name)(*operands), name)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("int8", "uint8", "int16"),
        ("uint32", "int32", "int64"),
        ("float16", "float32", "float32"),
        ("float16", 0.1, "float16"),
        ("uint8", 3, "uint8"),
        ("float32", np.float64(0.1), "float64"),
        ("bool", "int16", "int16"),
        ("int32", 0.5, "float64"),
    ],
)
def test_promotion(first, second, result):
    for device in map(hal.device, ["reference", "cpu"]):
        x = np.array([0, 1, 100]).astype(first)
        y = x[::-1].astype(second) if isinstance(second, str) else second
        ours = (device.tensor(y) if isinstance(second, str) else y) - device.tensor(x)
        assert ours.dtype == result
        assert_like_numpy(ours, y - x)


def test_each_operator_is_its_function(random):
    device, (x, y) = hal.device("reference"), random.integers(1, 6, (2, 4, 4))
    names = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift lt le gt ge eq ne"
    for name in names.split():
        plain, ours = getattr(operator, f"__{name}__"), device.tensor(x)
        assert_like_numpy(plain(ours, device.tensor(y)), plain(x, y), name)
        if name != "matmul":
            assert_like_numpy(plain(3, ours), plain(3, x), name)
        if name != "truediv" and (in_place := getattr(operator, f"__i{name}__", None)):
            assert in_place(ours, device.tensor(y)) is ours
            assert_like_numpy(ours, plain(x, y), name)
    for unary in (operator.neg, operator.pos, operator.invert, abs):
        assert_like_numpy(unary(device.tensor(x - 3)), unary(x - 3))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
@pytest.mark.parametrize(
    ("axis", "keepdims"), [(None, False), (-2, True), ((0, 2), False), ((), True)]
)
def test_reductions_have_numpys_shapes_and_dtypes(random, dtype, axis, keepdims):
    x = random.integers(0, 3, (2, 3, 4)).astype(dtype)
    names = "sum prod mean var std max min any all" + " argmax argmin" * (
        not isinstance(axis, tuple)
    )
    for name in names.split():
        ours = getattr(hal.device("reference").tensor(x), name)(axis, keepdims=keepdims)
        assert_like_numpy(ours, getattr(x, name)(axis, keepdims=keepdims), name)


@pytest.mark.parametrize("shape", [(70_001,), (40, 2001)])
@pytest.mark.many_kernels
def test_long_reductions_with_other_results_beside_them(compiling_device, random, shape):
    @hal.jit
    def moments(x, scale):
        y = x * 2.0
        return y, xp.sqrt((y * y).mean()) * scale, y.max()

    whole = random.standard_normal((*shape[:-1], shape[-1] + 3), np.float32)
    x, scale = whole[..., 3:], compiling_device.tensor(np.float32(3))
    y, norm, largest = moments(compiling_device.tensor(whole)[..., 3:], scale)
    np.testing.assert_array_equal(y, 2 * x)
    assert float(norm) == pytest.approx(6 * np.sqrt((x.astype(float) ** 2).mean()), rel=1e-6)
    assert float(largest) == 2 * x.max()


def test_other_functions(random):
    device, x = hal.device("reference"), random.standard_normal((2, 3), np.float32)
    indices = np.array([2, 0, -1])
    for expression in [
        "xp.cumulative_sum(x, axis=1, include_initial=True)",
        "xp.concat([x, x[:1]] * 9)",
        "xp.concat((x, x.T), axis=None)",
        "xp.stack([x, -x], axis=-1)",
        "xp.take(x, indices, axis=1)",
        "xp.where(x > 0, x, 0) + xp.clip(x, -0.5, 0.5) + xp.clip(x, max=x[0])",
        "xp.vecdot(x, x[0]) + xp.var(x, axis=1, correction=1)",
        "xp.flip(xp.squeeze(xp.expand_dims(x, 1), 1), axis=0).mT",
        "xp.reshape(xp.permute_dims(xp.broadcast_to(x, (2, 2, 3)), (2, 0, 1)), (-1,))",
        "xp.astype(x * 10, 'int8') + xp.ones_like(x, dtype='int16')",
        "xp.full((2,), 3, device=place) + xp.arange(5, 1, -2, device=place)",
        "xp.linspace(0, 1, 3, dtype='f', device=place) + xp.zeros_like(x) + xp.full_like(x, 2)",
    ]:
        tensors = {"x": device.tensor(x), "indices": device.tensor(indices)}
        ours = eval(expression, {"xp": xp, "place": device, **tensors})
        assert_like_numpy(
            ours,
            eval(expression, {"xp": np, "place": "cpu", "x": x, "indices": indices}),
            expression,
        )


def test_assignment_to_slices(device):
    expected = np.arange(24, dtype=np.float32).reshape(4, 6)
    ours = device.tensor(expected)
    for x in (ours, expected):
        x[1:] = x[:-1]
        x[:, ::2] += x[:, 1::2]
        x[0] = -0.0
        x[-1, :2] = [7, 8]
        x[::-1] *= x
    assert ours.numpy().tobytes() == expected.tobytes()


def test_assignment_to_a_slice_touches_nothing_else(device):
    x = device.tensor(np.zeros(1 << 22, np.float32))
    device.trim()
    before = device.memory_stats()
    x[5] = 1.0
    x[1 << 21 :] += 2.0
    after = device.memory_stats()
    assert x[4:7].numpy().tolist() == [0, 1, 0]
    assert after.in_use + after.cached <= before.in_use + 256  # A constant takes a least block.


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("x + x[:2]", hal.ShapeError, "cannot be broadcast"),
        ("x + 300", hal.DTypeError, "uint8 cannot hold the scalar 300"),
        ("x += 0.5", hal.DTypeError, "cannot write float64 to a tensor of uint8"),
        ("x[:1] += x", hal.ShapeError, "cannot replace"),
        ("x + {1, 2, 3}", hal.ArgumentError, "which a set is not"),
        ("xp.add(x, np.ones(3))", hal.ArgumentError, "takes tensors, not ndarray"),
        ("x + x.to(hal.device('reference'))", hal.ArgumentError, r"move it with \.to"),
        ("x + x.device.empty(3)", hal.StateError, "not initialized"),
        ("x[:0].max()", hal.ShapeError, "no element"),
        ("(x == x[:2]).any()", hal.ShapeError, "cannot be broadcast"),
        ("x.broadcast_to((2, 3))[...] = 0", hal.ArgumentError, "repeats elements"),
        ("x.freeze()[0] = 1", hal.StateError, "frozen"),
        ("bool(x > 1)", hal.ArgumentError, r"use \.any\(\)"),
    ],
)
def test_bad_operation_is_refused_and_changes_nothing(statement, error, message):
    x = hal.device("cpu").tensor(np.uint8([1, 2, 3]))
    with pytest.raises(error, match=message):
        exec(statement, {"x": x, "xp": xp, "np": np, "hal": hal})
    assert x.numpy().tolist() == [1, 2, 3]


def test_numpy_takes_tensors_and_gives_arrays():
    device = hal.device("reference")
    x, same = device.tensor([1, 2]), device.tensor([1, 2])
    assert x in {x: 0}
    assert (x == same).numpy().all()
    for result in (np.ones(2) + x, x + np.ones(2), np.abs(x), np.sum(x, keepdims=True)):
        assert type(result) is np.ndarray
    assert (np.argmax(x), np.mean(x), bool(x.sum() == same.sum())) == (1, 1.5, True)


def test_a_move_between_devices_is_one_transfer(device, monkeypatch):
    other, x = hal.device("cpu" if device.info.backend != "cpu" else "reference"), np.eye(3, 4)[1:]
    there = other.tensor(np.eye(3, 4))[1:].T
    with monkeypatch.context() as patch:
        patch.setattr(hal.Tensor, "numpy", None)
        back = there.to(device).to(other)
    np.testing.assert_array_equal(back, x.T)
    np.testing.assert_array_equal(there.to(device)[::-2].to(other), x.T[::-2])


def test_a_python_number_is_rounded_to_the_tensors_dtype(device):
    x = xp.asarray([0.1], dtype=np.float16, device=device)
    assert (x == 0.1).numpy().all()
    assert not (x < 0.1).numpy().any()


def test_new_tensors_hold_their_numbers_exactly_or_raise():
    assert xp.full(1, 0, dtype=bool, device="reference").numpy().tolist() == [False]
    assert xp.full(2, 3.0, dtype="i4", device="reference").numpy().tolist() == [3, 3]
    with pytest.raises(hal.DTypeError, match="cannot hold 300"):
        xp.asarray([300], dtype=np.uint8, device="reference")
