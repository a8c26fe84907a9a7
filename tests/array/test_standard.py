"""The standard's functions beside array-api-strict, and indexing beside NumPy, on seeded inputs."""

import dataclasses

import array_api_strict as strict
import numpy as np
import pytest

import hal
from hal import array as xp

# x and y have the shape (a, b, c), with many ties. v is sorted, and i indexes the last axis.
EXPRESSIONS = [
    "xp.sort(x, axis=1), xp.argsort(x, descending=True), xp.argsort(i, axis=0)",
    "xp.searchsorted(v, x), xp.searchsorted(v, x, side='right'), xp.searchsorted(v[:0], x)",
    "*xp.nonzero(x), *xp.nonzero(x > 99), xp.count_nonzero(x, axis=(0, 2))",
    "xp.sort(xp.unique_values(i)), *xp.unique_all(x), *xp.unique_counts(x[:0, ...])",
    "*[xp.arange(*r, device=x.device) for r in ([5], [7, -4, -3], [3, 3], [2**60, 2**60 + 2])]",
    "xp.arange(0.5, 3, 0.7, dtype=x.dtype, device=x.device), xp.full_like(x, 2.5), xp.ones_like(i)",
    "*[xp.linspace(-1, 2, n, dtype=x.dtype, device=x.device, endpoint=n < 9) for n in (1, 7, 9)]",
    "xp.eye(3, 5, k=-1, dtype=xp.int8, device=x.device)",
    "xp.take_along_axis(x, i), x[x > y], x[x[:, 0, 0] > 0]",
    "xp.roll(x, 5), xp.roll(x, (1, -2), axis=(0, 2)), xp.tile(x, (2, 1)), xp.moveaxis(x, 0, -1)",
    "xp.repeat(x, 2, axis=1), xp.repeat(x, i[0, 0, :], axis=2), *xp.unstack(x, axis=1)",
    "xp.tril(x, k=1), xp.triu(x), xp.diff(x, n=2, prepend=y), *xp.meshgrid(v, v[:2], v[:3])",
    "xp.cumulative_prod(x, axis=0, include_initial=True), xp.tensordot(x, y, axes=([0], [0]))",
    "xp.logaddexp(x, y), xp.nextafter(x + 9, y), xp.signbit(-x)",
    "xp.linalg.diagonal(x, offset=-1), xp.linalg.trace(x), xp.linalg.outer(v, v)",
    "xp.linalg.matrix_power(x @ x.mT, 3), xp.linalg.cross(v[:3], v[3:6]), xp.linalg.svdvals(x)",
    "*[xp.linalg.vector_norm(x + 9, axis=1, ord=p) for p in (0, 1, 2, 3, -1, xp.inf, -xp.inf)]",
    "*[xp.linalg.matrix_norm(x, ord=p) for p in ('fro', 'nuc', 1, -1, 2, xp.inf)]",
]


def operands(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(2, 7, 3)
    x, y = random.integers(-3, 4, (2, *shape)).astype("f")
    v, i = np.sort(random.integers(-2, 3, 6 + 5 * seed)), random.integers(0, shape[2], shape)
    return {"x": x, "y": y, "v": v.astype("f"), "i": i}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_function_gives_the_standards_result(device, expression):
    for given in map(operands, range(2)):
        ours = eval(
            f"[{expression}]", {"xp": xp, **{k: device.tensor(x) for k, x in given.items()}}
        )
        theirs = eval(
            f"[{expression}]", {"xp": strict, **{k: strict.asarray(x) for k, x in given.items()}}
        )
        for found, right in zip(ours, map(np.from_dlpack, theirs), strict=True):
            assert found.device is device
            np.testing.assert_allclose(found.numpy(), right, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("shape", [(3, 1), (19, 300), (1, 5003)])
def test_long_lines_with_ties_and_nans_are_sorted(device, dtype, shape):
    x = np.random.default_rng(0).integers(-128, 128, shape).astype(dtype)
    if dtype == "float32":
        x.flat[::7], x.flat[::11], x.flat[::13], x.flat[::17] = np.nan, -np.nan, -np.inf, -0.0
    ours, ranks = device.tensor(x), np.unique(x, return_inverse=True)[1].reshape(shape)
    np.testing.assert_array_equal(xp.sort(ours), np.sort(x), strict=True)
    np.testing.assert_array_equal(xp.sort(ours, descending=True), np.sort(x)[:, ::-1])
    for sign in (1, -1):
        right = np.argsort(sign * ranks, kind="stable")
        np.testing.assert_array_equal(xp.argsort(ours, descending=sign < 0), right)


@pytest.mark.parametrize("count", [0, 1, 127, 128, 129, 1000])
@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_nonzero_finds_each_place(device, count, share):
    mask = np.random.default_rng(count).random(count) < share
    np.testing.assert_array_equal(xp.nonzero(device.tensor(mask))[0], np.flatnonzero(mask))


def test_linspace_of_integers_rounds_towards_zero(device):
    assert xp.linspace(-7, 2.5, 4, dtype=xp.int8, device=device).tolist() == [-7, -3, 0, 2]


def test_linspace_ends_at_its_stop_exactly(device):
    assert xp.linspace(0, 49, 50, dtype=xp.int32, device=device).tolist() == list(range(50))
    assert xp.linspace(0.1, 1e-30, 4, device=device)[-1].item() == np.float32(1e-30)


def test_a_range_reaches_the_ends_of_its_dtype_and_no_further(device):
    highest = xp.arange(2**64 - 1, 2**64 - 4, -2, dtype=xp.uint64, device=device)
    assert highest.tolist() == [2**64 - 1, 2**64 - 3]
    assert xp.arange(0, 10**20, 10**19, dtype=xp.float32, device=device)[-1] == np.float32(9e19)
    beyond = [
        (xp.linspace, (0, 1e40, 3)),
        (xp.arange, (0, 3e39, 1e39)),
        (xp.arange, (0, 2**64, 2**62)),
    ]
    for make, arguments in beyond:
        with pytest.raises(hal.DTypeError, match="cannot hold"):
            make(*arguments, device=device)


def test_sort_puts_the_negative_zero_first_and_takes_numpys_bools(device):
    x = device.tensor(np.float32([0, -0.0, 0]))
    assert np.signbit(xp.sort(x, descending=np.False_).numpy()).tolist() == [True, False, False]
    assert np.signbit(xp.sort(x, descending=np.True_).numpy()).tolist() == [False, False, True]
    assert xp.full_like(x, np.asarray(2.0)).tolist() == [2, 2, 2]


def test_a_bool_is_no_index_of_a_layout():
    with pytest.raises(hal.ArgumentError, match="masks"):
        hal.Layout.dense((2, 3), np.float32).indexed(True)


def random_index(random, shape):
    """Some of: integers, slices, new axes, an ellipsis, masks, and integers along axes."""
    parts, axis = [], 0
    while axis < len(shape) and random.random() < 0.9:
        n, kinds = shape[axis], ["list", "column", "integer", "slice", "new", "mask"]
        match random.choice(kinds):
            case "list":
                parts.append(random.integers(-n, n, 2).tolist())
            case "column":
                parts.append(random.integers(-n, n, (3, 1)))
            case "integer":
                parts.append(int(random.integers(-n, n)))
            case "slice":
                parts.append(slice(1, None, int(random.choice([1, -1, 2]))))
            case "new":
                parts.append(None)
                continue
            case "mask":
                taken = shape[axis : axis + random.integers(1, 3)]
                parts.append((random.permutation(np.prod(taken)) < 2).reshape(taken))
                axis += len(taken) - 1
        axis += 1
    if axis == len(shape) or random.random() < 0.5:
        parts.insert(random.integers(len(parts) + 1) if axis == len(shape) else len(parts), ...)
    return tuple(parts)


@pytest.mark.parametrize(("spec", "count"), [("reference", 400), ("cpu", 12)])
def test_any_index_reads_and_writes_what_numpy_does(spec, count):
    device, random = hal.device(spec), np.random.default_rng(0)
    for _ in range(count):
        array = random.permutation(120).reshape(2, 3, 4, 5)
        x, index = device.tensor(array), random_index(random, array.shape)
        np.testing.assert_array_equal(x[index].numpy(), array[index], strict=True)
        x[index] = array[index] = -array[index]
        np.testing.assert_array_equal(x.numpy(), array)


def test_a_mask_fills_under_jit_and_into_memory_that_is_new(device):
    @hal.jit
    def rectify(x, rows):
        x[x < 0] = 0
        x[rows] = x[rows] + 10

    rectify(x := device.tensor([[1, -2], [-3, 4]]), device.tensor([1]))
    assert x.tolist() == [[1, 0], [10, 14]]
    (blank := device.empty(3))[[0, 2]] = 5
    assert blank[::2].tolist() == [5, 5]


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("x[[0, 2]]", hal.BoundsError, "out of range"),
        ("x[[0, 1], [0, 3]]", hal.BoundsError, "out of range"),
        ("x[[True, False, True]]", hal.BoundsError, "mask with the extents"),
        ("x[[0.5]]", hal.BoundsError, "integers or bools"),
        ("x[[0, 1], [0, 1, 2]]", hal.ShapeError, "broadcast"),
        ("hal.jit(xp.nonzero)(x)[0]", hal.StateError, "values are unknown"),
        ("xp.asarray([1j])", hal.DTypeError, "complex128 is not supported"),
        ("xp.reshape(x.T, (6,), copy=False)", hal.ArgumentError, "copy=False"),
        ("xp.repeat(x, -xp.ones_like(x[0], dtype=int), axis=1)", hal.ArgumentError, "negative"),
        ("xp.repeat(x, x[0], axis=1)", hal.ArgumentError, "must be integers"),
        ("xp.vecdot(x.T @ x, x[0], axis=0)", hal.ShapeError, "do not line up"),
        ("xp.searchsorted(x[0], [1, 2])", hal.ArgumentError, "expected a tensor"),
        ("xp.take([1, 2], x, axis=0)", hal.ArgumentError, "expected a tensor"),
        ("x[[[0], [0, 1]]]", hal.ArgumentError, "not an array"),
        ("xp.arange(0, 1, 1e-320)", hal.ArgumentError, "no range"),
        ("xp.linspace(0, xp.inf, 4, dtype=xp.int32)", hal.DTypeError, "cannot hold"),
    ],
)
def test_misuse_raises(device, statement, error, message):
    with pytest.raises(error, match=message):
        eval(statement, {"hal": hal, "xp": xp, "x": device.tensor(np.ones((2, 3), "f"))}).numpy()


def test_an_assignment_out_of_range_changes_nothing():
    x = hal.device("cpu").tensor([1, 2, 3])
    with pytest.raises(hal.BoundsError):
        x[[0, 3]] = 9
    assert x.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "expression",
    [
        "xp.asarray([xp.asarray(1700000000.5, dtype=xp.float64), 1.0])",
        "xp.asarray([[np.float16(1)], [np.float16(2)]])",
        "xp.full(2, np.array(1.5))",
        "xp.full(2, np.int64(3), dtype=xp.uint8)",
        "xp.linspace(0, 256, 4, endpoint=False, dtype=xp.uint8)",
        "xp.repeat(xp.arange(300), np.uint8(2))",
        "xp.linalg.vector_norm(xp.asarray([100, 100], dtype=xp.int8), ord=1)",
        "xp.linalg.vector_norm(xp.asarray([3, 4]))",
        "xp.linalg.matrix_power(xp.eye(2, dtype=xp.float64), np.int8(-128))",
        "xp.round(xp.logaddexp(xp.asarray([1, 9], dtype=xp.uint32), 2))",
    ],
)
def test_odd_dtypes_give_what_numpy_gives(expression):
    found, expected = (eval(expression, {"np": np, "xp": one}) for one in (xp, np))
    np.testing.assert_array_equal(found.numpy(), expected, strict=True)


def test_a_determinant_is_a_value_that_no_other_name_changes():
    first = second = xp.linalg.det(xp.eye(2))
    second += 1
    assert (float(first), float(second)) == (1, 2)


def test_a_norm_is_right_where_its_squares_are_out_of_range(device):
    norms = xp.linalg.vector_norm(device.tensor(np.float32([[3e30, 4e30], [3e-30, 4e-30]])), axis=1)
    np.testing.assert_allclose(norms.numpy(), [5e30, 5e-30], rtol=1e-6)


def test_the_namespace_has_every_name_of_the_standard(device):
    assert device.empty(1).__array_namespace__() is xp
    missing = {x for x in strict.__all__ if "strict" not in x.lower() and not hasattr(xp, x)}
    assert missing == {
        "fft",
        "isin",
        "broadcast_shapes",
        "Device",
        "__version__",
    }  # Only fft is due.


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8", "uint64", "bool"])
def test_a_mask_becomes_zeros_and_ones(device, dtype):
    mask = np.arange(77) % 3 == 0
    np.testing.assert_array_equal(
        device.tensor(mask).astype(dtype), mask.astype(dtype), strict=True
    )


def test_a_range_keeps_its_accuracy_on_a_device_without_float64(device, monkeypatch):
    narrow = tuple(dtype for dtype in device.info.dtypes if dtype != np.float64)
    monkeypatch.setattr(device, "info", dataclasses.replace(device.info, dtypes=narrow))
    right = np.linspace(-1000.1, 999.9, 20_001).astype(np.float32)
    np.testing.assert_array_equal(xp.linspace(-1000.1, 999.9, 20_001, device=device), right)
    right = (-1000.1 + 0.1 * np.arange(20_001)).astype(np.float32)
    np.testing.assert_array_equal(xp.arange(-1000.1, 999.95, 0.1, device=device), right)


def test_a_list_as_a_fill_value_must_fit_the_dtype(device):
    assert xp.full(2, [1, 200], dtype=xp.uint8, device=device).tolist() == [1, 200]
    with pytest.raises(hal.DTypeError):
        xp.full(2, [1, 300], dtype=xp.int8, device=device)


def test_new_tensors_of_new_sizes_need_no_new_trace(device, monkeypatch):
    def made(n):
        return xp.ones((n, n + 1), device=device), xp.arange(n, device=device)

    made(5)
    monkeypatch.setattr("hal.tracer.traces.CompiledTrace", lambda *_: pytest.fail("a new trace"))
    ones, counted = made(7)
    assert (ones.tolist(), counted.tolist()) == ([[1] * 8] * 7, list(range(7)))


def test_a_factorisation_of_halves_is_in_float32(device):
    inverse = xp.linalg.inv(device.tensor(np.float16([[2, 0], [0, 4]])))
    np.testing.assert_array_equal(inverse, np.float32([[0.5, 0], [0, 0.25]]), strict=True)
