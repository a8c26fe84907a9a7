"""A tensor behaves as a NumPy array does, or raises."""

import copy
import pickle
import random as python_random

import numpy as np
import pytest

import hal
from hal import array as xp


def outcome(lines, make):
    """The variable `y` afterwards, as plain values."""
    scope = {"make": make, "np": np, "copy": copy, "pickle": pickle, "random": python_random}
    exec(lines, scope)
    return np.asarray(scope["y"]).tolist()


@pytest.mark.parametrize(
    "lines",
    [
        "y = [bool(make([5]) == 5), bool(make([5]) != 5), bool(make([[4]]) == make([5]))]",
        "y = bool(make([1, -1]).sum(keepdims=True) == 0)",
        "m = make([[1, 2], [3, 4]]); y = [2 in m, 2.0 in m, 7 in m, None in m]",
        "y = make([1, 2, 4]) == [1, 2, 3]",
        "y = make([3, -1, 4, -5]); y[y < 0] = 0",
        "y = make([3, -1, 4, -5]); y[y < 0] *= -10",
        "y = make([1.0, 2.0, 3.0]); y[[0, 2, 0]] = [7, 8, 9]",
        "u = make([1, 2, 3]); y = u[[2, 0]]; u += 1",
        "y = make([[1, 2], [3, 4]]); y.T[make([True, False])] = make([8, 9])",
        "y = make([1, 2, 3]); y[[1, 2]] = y[:2]",
        "y = v = make([0.0, 0.0]); v += np.ones(2)",
        "y = [make([1.0]), make([2.0])]\nfor p in y: p -= np.ones(1)",
        "y = make([0, 1, 2]); y[0], y[2] = y[2], y[0]",
        "u = make([[1, 2], [3, 4]]); y = u[1, 1]; u += 1",
        "u = make([1, 2]); e = u[0]; f = e; e += 5; u[1] += 1; y = [e, f, *u]",
        "u = make([1, 2]); y = u[0, ...]; u += 1",
        "u = make([1, 2]); y = list(u); u += 1",
        "u = make([1, 2]); t = u.sum(); y = []\nfor _ in range(3): t += u @ u; y.append(t)",
        "y = t = make(np.float32(1)).astype('i4'); t += 1",
        "i = make([1, 2, 1]); y = [i[0] in {1}, len({i[0], i[2]}), len([0] * i[1]), i[i[0]]]",
        "y = make([0, 1, 2, 3, 4]); random.Random(0).shuffle(y)",
        "y = make([[1, 2], [3, 4]]); y[0] = make([[7, 8]])",
        "u = make([1, 2]); c = copy.copy(u); c += 1; y = [u, c]",
        "u = make([1, 2]); a, b = copy.deepcopy([u, u]); a += 1; y = [u, b]",
        "y = pickle.loads(pickle.dumps(make([[1, 2], [3, 4]]).T)); y += 1",
        "u = make(np.uint8([0, 255])); y = [u < 300, -1 < u, u == 256, u != -1, u >= 2**70]",
        "u = make(np.uint64([2**53 + 1, 2**64 - 1])); s = make([2**53, -1]); y = [u == s, s < u]",
        "u = make(np.uint64([2**53 + 1])); y = [u == np.int64(2**53), u > np.int64(-1), u > -1]",
    ],
)
def test_line_gives_what_numpy_gives(device, lines):
    assert outcome(lines, device.tensor) == outcome(lines, np.array)


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("bool(x == x)", hal.ArgumentError, "no truth value"),
        ("bool(x[:0] == 1)", hal.ArgumentError, "no truth value"),
        ("x in [x + 1]", hal.ArgumentError, "use `is`"),
        ("list(x.sum())", hal.ShapeError, "rank 0"),
        ("x[0][...] = 1", hal.StateError, r"x\[i, ...\] is a view"),
        ("hal.jit(lambda x: hal.ops.matmul(x, x, out=x[0]))(f)", hal.StateError, "is a view"),
        ("x += x.astype('i4')", hal.DTypeError, "int32 cannot replace one of int8"),
        ("xp.clip(x, 0.5)", hal.DTypeError, "clip keeps int8"),
        ("f + 1e39", hal.DTypeError, "float32 cannot hold the scalar 1e"),
        ("f.astype('f2') * 70000", hal.DTypeError, "float16 cannot hold the scalar 70000"),
        ("f[0] = -1e39", hal.DTypeError, "float32 cannot hold"),
        ("xp.asarray([1e39], device=x.device)", hal.DTypeError, "float32 cannot hold"),
        ("hal.jit(lambda f: np.sqrt(f))(f)", hal.StateError, "NumPy cannot take it"),
        ("hal.jit(lambda f: f + np.ones(3))(f)", hal.StateError, "NumPy cannot take it"),
    ],
)
def test_what_has_no_right_answer_raises(device, statement, error, message):
    x, f = device.tensor(np.int8([1, 2, 3])), device.tensor(np.float32([1, 2, 3]))
    with pytest.raises(error, match=message):
        exec(statement, {"x": x, "f": f, "xp": xp, "np": np, "hal": hal})
    assert x.numpy().tolist() == f.numpy().tolist() == [1, 2, 3]


def test_another_librarys_tensor_is_named():
    torch = pytest.importorskip("torch")
    with pytest.raises(hal.ArgumentError, match=r"not torch\.Tensor"):
        xp.ones(4, device="reference") + torch.ones(4)


def test_clip_keeps_its_dtype_and_comparisons_take_any_number(device):
    x = device.tensor(np.uint8([0, 9, 255]))
    assert xp.clip(x, -1, 300).numpy().tolist() == [0, 9, 255]
    halves = device.tensor(np.float16([1, 9, np.inf]))
    assert xp.clip(halves, max=device.tensor(np.float32(2))).dtype == np.float16
    for below in (lambda x: x < 1e6, hal.jit(lambda x: x < 1e6)):
        assert below(halves).numpy().tolist() == [True, True, False]
        assert below(x).numpy().all()


@pytest.mark.parametrize("index", [np.int64(3), np.int64(-4), np.uint64(2**64 - 1)])
def test_index_out_of_range_raises_at_the_latest_when_anything_from_it_is_read(device, index):
    x, total = device.tensor(np.float32([1, 2, 3])), device.tensor(np.float32([0]))
    good, bad = (device.tensor(np.array([k], index.dtype)) for k in (2, index))

    @hal.jit
    def accumulate(indices):
        total[...] += xp.take(x, indices)

    for _ in range(2):
        accumulate(good)
        for read in (
            lambda y: y.numpy(),
            lambda y: (y + 1).numpy(),
            lambda y: device.kernel("relu", y).run(),
        ):
            with pytest.raises(hal.BoundsError, match="out of range"):
                read(xp.take(x, bad))
    assert total.numpy().tolist() == [6]
    with pytest.raises(hal.BoundsError, match="out of range"):
        [accumulate(bad), total.numpy()]


def test_take_adds_no_wait(compiling_device, monkeypatch):
    if not compiling_device.work_groups:
        pytest.skip("its calls block")
    x, indices = compiling_device.tensor([1.0, 2, 3]), compiling_device.tensor([2, -3])
    (xp.take(x, indices) + 1).numpy()
    with monkeypatch.context() as patch:
        patch.setattr(hal.Tensor, "numpy", None)
        y = xp.take(x, indices) + 1
    assert y.numpy().tolist() == [4, 2]


def test_tensors_print_their_values(device):
    x, spec = device.tensor(np.float32([[1.5, 2], [3, 4]])), repr(device.info.spec)
    assert str(x) == f"{x}" == str(x.numpy())
    assert repr(x[0]) == f"Tensor([1.5, 2. ], dtype=float32, device={spec})"
    assert repr(x).splitlines()[1].startswith("        [3. , 4. ]]")
    assert "..., 0, 0, 0], shape=(5000,)" in repr(device.tensor(np.zeros(5000, int)))
    assert "[], shape=(0, 2)" in repr(x[:0])


def test_memory_without_values_prints_its_outline(device):
    assert str(device.empty(3)) == f"<Tensor float32 (3,) on {device.info.spec}>"


def test_printing_under_jit_does_not_fail(device, capsys):
    outer = device.tensor([1])
    hal.jit(lambda x: (print(x, outer), x + 1)[1])(device.tensor([2]))
    assert capsys.readouterr().out.count("<Tensor int64") == 2


def test_elements_become_pythons_numbers(device):
    x = device.tensor(np.float32([[1.5, 2], [3, 4]]))
    assert (x.tolist(), x[0, 0].tolist(), x[:1, 1:].item()) == ([[1.5, 2], [3, 4]], 1.5, 2)
    assert type(device.tensor([True]).item()) is bool
    assert f"{x.sum():6.2f} {device.tensor(255):#x}" == " 10.50 0xff"
    for attempt in (x.item, lambda: f"{x:.2f}"):
        with pytest.raises(hal.ShapeError, match="one element"):
            attempt()
