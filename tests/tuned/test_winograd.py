"""Winograd's convolution: where it is chosen, and what its transforms must not spoil."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import hal
from arrays import SEEDS, arranged, assert_close, sample
from filters import Filter
from models import model, node

SQUARES = pytest.mark.parametrize("square", [2, 4])
SAME = Filter((), (3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))


def winograd(device, square, x, w, padding=1):
    (name,) = (one.name for one in device.candidates if one.name.endswith(f"winograd{square}"))
    tensors = arranged(device, x, "channels_last"), device.tensor(w).freeze()
    return hal.ops.conv2d(*tensors, padding=padding, algorithm=name).numpy()


@pytest.mark.many_kernels
@SQUARES
@given(
    st.tuples(st.integers(1, 3), st.sampled_from([16, 17, 70]), *[st.integers(3, 30)] * 2),
    st.sampled_from([9, 130]),
    st.tuples(*[st.tuples(st.integers(0, 5), st.integers(0, 5))] * 2),
    SEEDS,
)
def test_equals_pytorch(compiling_device, square, shape, filters, padding, random):
    x, w = sample(random, shape), sample(random, (filters, shape[1], 3, 3))
    exact = Filter((), (3, 3), (1, 1), (1, 1), padding).convolve(x, w)
    assert_close(winograd(compiling_device, square, x, w, padding), exact)


@SQUARES
def test_nan_infinity_and_overflow_in_a_transform_stay_where_the_plain_sum_has_them(
    compiling_device, square, random
):
    x, w = sample(random, (3, 20, 9, 10)), sample(random, (9, 20, 3, 3)) / 1000
    x[0, 3, 1, 1], x[0, 19, 7, 7], x[1] = np.nan, np.inf, np.nan
    x[2] = np.copysign(3e38, x[2])
    y, exact = winograd(compiling_device, square, x, w), SAME.convolve(x, w)
    assert np.isfinite(exact[2]).all()
    for ours, theirs in zip(y, exact, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("channels", "pixels", "is_frozen", "ending"),
    [
        (16, 9, True, "winograd4"),
        (128, 7, True, "winograd2"),  # Reading 36 planes would take longer than multiplying.
        (128, 2, True, None),
        (15, 30, True, None),
        (16, 30, False, None),  # Filters that may change could become a count or a stencil.
    ],
)
def test_is_chosen_where_it_pays(channels, pixels, is_frozen, ending, random):
    cpu = hal.device("cpu")
    w = cpu.tensor(sample(random, (channels, channels, 3, 3)))
    x = cpu.empty((1, channels, pixels, pixels), order=hal.CHANNELS_LAST)
    kernel = cpu.kernel("conv2d", x, w.freeze() if is_frozen else w, padding=1)
    assert kernel.name == f"conv2d.{ending or 'gemm'}"


LEARNT = np.random.default_rng(0).standard_normal((16, 16, 3, 3), np.float32)
STENCIL = np.tile(np.float32([[0, 1, 0], [1, -4, 1], [0, 1, 0]]), (16, 16, 1, 1))
DESIGNED = {
    "a count": np.ones_like(LEARNT),
    "a mean": np.ones_like(LEARNT) / 144,
    "positive weights": np.abs(LEARNT),
    "a stencil": STENCIL,
    "a scaled stencil": STENCIL / 0.3,
    "whole numbers": np.rint(50 * LEARNT),
    "one count among learnt filters": np.concatenate([LEARNT[1:], np.ones_like(LEARNT[:1])]),
}


def chosen(device, w):
    x = device.empty((1, 16, 30, 30), order=hal.CHANNELS_LAST)
    return device.kernel("conv2d", x, device.tensor(w).freeze(), padding=1).name


@pytest.mark.parametrize("name", DESIGNED)
def test_is_not_chosen_for_designed_filters(name):
    assert chosen(hal.device("cpu"), DESIGNED[name]) == "conv2d.gemm"


@pytest.mark.parametrize(
    "w",
    [
        LEARNT.astype(np.float16),
        np.rint(40 * LEARNT) * 0.0123,
        LEARNT * (np.abs(LEARNT) > 1),
        LEARNT * np.arange(16)[:, None, None, None],
    ],
    ids=["from float16", "from int8", "pruned", "a dead filter"],
)
def test_is_chosen_for_learnt_filters_however_they_were_stored(w):
    assert chosen(hal.device("cpu"), w.astype(np.float32)) == "conv2d.winograd4"


def test_a_masks_counts_are_exact(compiling_device, random):
    mask, w = np.float32(random.random((1, 16, 30, 30)) < 0.005), DESIGNED["a count"]
    counts = SAME.convolve(mask, w)
    assert 0 < (counts > 0).mean() < 1
    proto = model([node("Conv", "x w", pads=[1] * 4)], {"x": mask.shape}, weights={"w": w})
    assert (hal.load(proto, compiling_device).evaluate({"x": mask})["y"] == counts).all()
    eager = hal.ops.conv2d(*map(compiling_device.tensor, (mask, w)), padding=1)
    assert (eager.numpy() == counts).all()


def test_can_be_switched_off(monkeypatch):
    cpu = hal.device("cpu")
    for value, name in {"1": "conv2d.winograd4", "0": "conv2d.gemm"}.items():
        monkeypatch.setenv("HAL_WINOGRAD", value)
        assert chosen(cpu, LEARNT) == name
    monkeypatch.setenv("HAL_WINOGRAD", "never")
    with pytest.raises(hal.ConfigError, match="HAL_WINOGRAD must be 0 or 1"):
        chosen(cpu, LEARNT)


def test_an_images_bits_do_not_depend_on_its_batch(random):
    weights = {"w": sample(random, (128, 128, 3, 3))}
    proto = model([node("Conv", "x w", pads=[1] * 4)], {"x": ["n", 128, 7, 7]}, weights=weights)
    function, x = hal.load(proto, "cpu"), sample(random, (9, 128, 7, 7))
    alone, together = (function.evaluate({"x": batch})["y"] for batch in (x[-1:], x))
    assert alone.tobytes() == together[-1:].tobytes()


def test_rounding_that_reaches_a_blank_neighbour_raises_no_alarm(random, tmp_path):
    x, weights = np.zeros((1, 16, 12, 12), "f"), {"w": sample(random, (16, 16, 3, 3))}
    x[..., 4, 4] = sample(random, 16)
    proto = model([node("Conv", "x w", pads=[1] * 4)], {"x": x.shape}, weights=weights)
    y = hal.load(proto, "cpu").evaluate({"x": x})["y"]
    assert y[..., 6:8, 6:8].any()  # Where the plain sum has nothing but zeros.
    comparison = hal.compare(proto, ["cpu", "reference"], {"x": x})
    assert comparison
    comparison.save(tmp_path / "run.npz")
    assert hal.compare(proto, "reference", against=tmp_path / "run.npz")
