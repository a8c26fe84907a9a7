"""What follows from symbolic sizes needs no Python, and equals what fixed sizes give."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import hal
from arrays import sample
from hal.kernels.combining import _part_length
from hal.ops.interpolation import CROPPING, ROUNDINGS, TRANSFORMS, Stretch
from hal.ops.resize import _rounded_product, _scaled
from hal.symbolic.expression import Assuming, Sizes, variable
from hal.symbolic.extent import extent_of
from models import FLOAT, model, node

PLAIN_TRANSFORMS = [one for one in TRANSFORMS if one != CROPPING]
PAIRS = [(5, 13), (13, 5), (6, 12), (12, 6), (7, 7), (9, 1), (1, 4), (2, 3), (1000, 2999)]


@pytest.fixture(autouse=True)
def no_calls_on_the_host(monkeypatch):
    def refuse(*_):
        raise AssertionError("the host computed something other than an integer formula")

    monkeypatch.setattr("hal.builder.builder._result", refuse)
    monkeypatch.setattr("hal.onnx.rules.generators.computed", refuse)


def check(device, random, nodes, sizes, weights=None, tolerance=0):
    """`x` and `z` are vectors of each pair of sizes. `reference` gets those as fixed extents."""

    def load(m, n, on):
        return hal.load(model(nodes, {"x": [m], "z": [n]}, weights=weights, opset=19), on)

    function = load("m", "n", device)
    for m, n in sizes:
        feeds = {"x": sample(random, m), "z": sample(random, n)}
        ours, right = (one.evaluate(feeds)["y"] for one in (function, load(m, n, "reference")))
        np.testing.assert_allclose(ours, right, rtol=0, atol=tolerance, strict=True)


def resizing(**attributes):
    return [node("Shape", "z", "s"), node("Resize", "x _ _ s", **attributes)]


@pytest.mark.parametrize("transform", PLAIN_TRANSFORMS)
def test_nearest_resizing(device, random, transform):
    for rounding in ROUNDINGS:
        nodes = resizing(coordinate_transformation_mode=transform, nearest_mode=rounding)
        check(device, random, nodes, PAIRS)


@pytest.mark.parametrize("transform", ["half_pixel", "align_corners"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("options", [{}, {"antialias": 1, "exclude_outside": 1}], ids=len)
def test_interpolation(device, random, transform, mode, options):
    nodes = resizing(coordinate_transformation_mode=transform, mode=mode, **options)
    check(device, random, nodes, PAIRS, tolerance=1e-6)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_tap_of_weight_zero_spreads_no_nan(device, mode):
    nodes = resizing(coordinate_transformation_mode="align_corners", mode=mode)
    function = hal.load(model(nodes, {"x": ["m"], "z": ["n"]}), device)
    y = function.evaluate({"x": [1, np.nan, 3, np.nan, 5], "z": np.zeros(29, "f")})["y"]
    assert y[::14].tolist() == [1, 3, 5]


def test_places_follow_the_standards_formulas():
    half = Fraction(1, 2)
    for (m, n), i in itertools.product([(5, 13), (13, 5)], range(5)):
        centre = (i + half) * m / n
        right = [centre - half] * 3 + [centre, Fraction(i * (m - 1), n - 1), Fraction(i * m, n)]
        lines = [Stretch(m, n).line(transform) for transform in PLAIN_TRANSFORMS]
        assert [Fraction(start + i * step, divisor) for start, step, divisor in lines] == right


@pytest.mark.parametrize("mode", ["edge", "wrap", "reflect"])
def test_padding(device, random, mode):
    nodes = [node("Shape", "z", "s"), node("Concat", "s four", "p", axis=0)]
    nodes.append(node("Pad", "x p", mode=mode))
    check(device, random, nodes, PAIRS, {"four": [4]})
    function = hal.load(model(nodes, {"x": ["m"], "z": ["n"]}, weights={"four": [4]}), device)
    for m, n in PAIRS:
        x = sample(random, m)
        y = function.evaluate({"x": x, "z": sample(random, n)})["y"]
        assert np.array_equal(y, np.pad(x, (n, 4), mode))


@pytest.mark.parametrize("step", [3, -2])
@pytest.mark.parametrize("to", [FLOAT, 6, 7])
def test_range_between_cast_extents(device, random, to, step):
    nodes = [node("Size", "x", "m"), node("Size", "z", "n")]
    nodes += [node("Cast", name, f"cast_{name}", to=to) for name in ("m", "n", "step")]
    nodes += [node("Range", "cast_m cast_n cast_step", "r"), node("Cast", "r", to=FLOAT)]
    check(device, random, nodes, PAIRS, {"step": step})


def test_floats_of_a_size_that_only_the_device_reads_are_steps(device, random):
    nodes = [
        node("Shape", "z", "s"),
        node("ReduceProd", "s", "n"),
        node("Cast", "n", "f", to=FLOAT),
    ]
    nodes += [node("Sqrt", "f", "root"), node("Div", "f root", "ratio"), node("Div", "x ratio")]
    check(device, random, nodes, PAIRS, tolerance=1e-6)


def test_simple_scales_give_the_extents_that_float32_does():
    extents = [*range(1, 400), *range(2**18 - 40, 2**18 + 40), 2**23 + 1, 2**24 + 1]
    for up, down in itertools.product(range(1, 14), repeat=2):
        scale = float(np.float32(up / down))
        assert [_scaled(n, scale) for n in extents] == [_rounded_product(n, scale) for n in extents]


def test_a_scans_parts_are_as_long_as_the_square_root():
    n = variable("n")
    with Assuming(Sizes({n: 2**21})):
        length = _part_length(extent_of(n))
    for root, offset in itertools.product([1025, 4097, 2**15, 10**6, 2**24 - 1], [-1, 0, 1]):
        assert Sizes({n: root**2 + offset})[length] == math.isqrt(root**2 + offset)
