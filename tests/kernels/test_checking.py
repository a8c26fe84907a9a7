"""HAL_CHECK, and the races that `validate_kernel` finds."""

import numpy as np
import pytest

import hal
from hal.backend import Body
from hal.kernels.portable import bind_body
from programs import check, example

STRAY = hal.group_kernel(
    "stray",
    """each(k, 4) {
        t(k + (how == 1)) = x(i, k - (how == 2));
        out(4 * i + k + (how == 3)) = t(k + (how == 1));
    }""",
    index="i",
    shared={"t": (float, 4)},
    inputs="x",
    scalars="how",
)


SHIFT = hal.portable_kernel("shift", "out = x(i + n);", index="i", inputs="x", scalars="n")


@pytest.mark.parametrize(
    "call",
    [
        SHIFT,
        hal.jit(lambda x, out, n: SHIFT(x=x, out=out, n=n)),
        lambda **arguments: SHIFT.configure(**arguments).run(),
    ],
    ids=["called", "jitted", "configured"],
)
def test_a_read_outside_an_input_raises_by_the_time_a_result_is_read(compiling_device, call):
    x = compiling_device.tensor(np.float32([1, 2, 3]))

    def shifted(n):
        call(x=x, out=(out := compiling_device.empty(2)), n=np.int64(n))
        return (out + 1).numpy().tolist()

    for n in (2, -1):
        assert shifted(1) == [3, 4]
        with pytest.raises(hal.BoundsError, match="shift read outside x"):
            shifted(n)


def test_only_reads_that_are_not_proven_are_checked(compiling_device):
    transpose = hal.portable_kernel("transpose", "out = x(j, i);", index=("i", "j"), inputs="x")
    x = compiling_device.tensor(np.ones((2, 3), np.float32))
    assert len(transpose.configure(x=x, out=compiling_device.empty((3, 2))).launches) == 1
    with pytest.raises(hal.BoundsError, match="transpose read outside x"):  # noqa: PT012
        transpose(x=x, out=(out := compiling_device.empty((2, 3))))
        out.numpy()


@pytest.fixture
def checking(monkeypatch):
    monkeypatch.setenv("HAL_CHECK", "1")


@pytest.mark.usefixtures("checking")
def test_each_kind_of_access_is_named_with_its_index(compiling_device):
    x, out = compiling_device.tensor(np.ones((1, 4), np.float32)), compiling_device.empty(4)
    for how, fault in enumerate(
        [r"t\(4\)", r"x\(0, -1\), but x has shape \(1, 4\)", r"out\(4\)"], 1
    ):
        with pytest.raises(hal.BoundsError, match=f"stray accessed {fault}"):
            STRAY(1, x=x, out=out, how=how)
    with pytest.raises(hal.BoundsError, match=r"accessed out\(4\)"):
        hal.jit(lambda x, out: STRAY(1, x=x, out=out, how=3))(x, out)
    STRAY(1, x=x, out=out, how=0)
    assert out.numpy().tolist() == [1] * 4


@pytest.mark.usefixtures("checking")
def test_a_read_outside_is_meant_only_if_fill_is_stated(compiling_device):
    x, out = compiling_device.tensor(np.float32([1, 2])), compiling_device.empty(2)
    shift = {"name": "shift", "body": "out = x(i + 1);", "index": "i", "inputs": "x"}
    hal.portable_kernel(**shift, fill=0)(x=x, out=out)
    assert out.numpy().tolist() == [2, 0]
    with pytest.raises(hal.BoundsError, match=r"x\(2\)"):
        hal.portable_kernel(**shift)(x=x, out=out)


@pytest.mark.usefixtures("checking")
def test_an_operators_body_is_checked_too(compiling_device):
    body = Body(source="hal_index at[] = {2 * i}; out = x_at(at);", index=("i",), inputs=("x",))
    x = compiling_device.tensor(np.float32([1, 2]))
    with pytest.raises(hal.BoundsError, match=r"x\(2\)"):
        bind_body(body, [x], [compiling_device.empty(2)]).run()


@pytest.mark.slow
@pytest.mark.usefixtures("checking")
def test_examples_and_built_in_bodies_stay_inside(compiling_device):
    for name in ("histogram", "transpose", "compaction", "sparse", "poisson", "nbody"):
        check(name, compiling_device)
    assert hal.validate(compiling_device, operators=["pad", "gather", "max_pool2d", "reduce_sum"])


def test_validation_finds_a_missing_atomic(compiling_device, random):
    def validated(body):
        kernel = hal.portable_kernel("count", body, inputs="bin", outputs="counts")
        arguments = {"bin": random.integers(0, 5, 40), "counts": np.arange(5)}
        return hal.validate_kernel(
            kernel,
            lambda bin, counts: counts + np.bincount(bin, minlength=5),
            arguments,
            devices=[compiling_device],
        )

    (failure,) = validated("counts(bin) += 1;").failures
    assert "an atomic is missing: two points or iterations write counts(" in failure.detail
    assert validated("atomic_add(counts(bin), 1);")


def test_validation_finds_a_missing_barrier(compiling_device, random):
    right = example("transpose").move
    options = {"index": ("i", "j"), "shared": {"tile": (float, 32, 33)}, "inputs": "x"}
    wrong = hal.group_kernel("transpose", right.body.replace("barrier();", ""), **options)
    arguments = {"x": random.standard_normal((40, 7), np.float32)}

    def validated(kernel):
        return hal.validate_kernel(
            kernel, lambda x: x.T, arguments, window=(2, 1), devices=[compiling_device]
        )

    (failure,) = validated(wrong).failures
    assert "a barrier() is missing: of two iterations, one reads tile(0, 0)" in failure.detail
    assert validated(right)


@pytest.mark.many_kernels
@pytest.mark.parametrize("kind", [hal.reduction_kernel, hal.scan_kernel])
def test_validation_covers_reductions_and_scans(compiling_device, random, kind):
    reference = np.sum if kind is hal.reduction_kernel else np.cumsum

    def validated(combine):
        kernel = kind("squares", "s = x * x;", combine=combine, identity={"s": 0}, inputs="x")
        arguments = {"x": random.standard_normal(9000, np.float32), "axis": 0}
        return hal.validate_kernel(
            kernel, lambda x, axis: reference(x * x, axis), arguments, devices=[compiling_device]
        )

    assert validated("a.s += b.s;")
    assert not validated("a.s += sqrt(b.s * b.s * b.s);")


def test_one_stray_point_is_noticed_in_any_lane_of_a_vector(compiling_device):
    body = "if (i > 0) out = x(i - 1) + x(i + (i == stray) * 100);"
    kernel = hal.portable_kernel("lanes", body, index="i", inputs="x", scalars="stray")
    x = compiling_device.tensor(np.ones(70, np.float32))

    def total(stray):
        kernel(x=x, out=(out := compiling_device.empty(70)), stray=stray)
        return out.numpy().sum()

    assert total(-1) == 2 * 69
    for stray in range(1, 70):
        with pytest.raises(hal.BoundsError, match="lanes read outside x"):
            total(stray)
