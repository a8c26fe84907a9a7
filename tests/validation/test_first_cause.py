"""A backend with one fault is told that one, and not all that follows from it."""

import pytest

import hal
from hal_cpu.compiler import Compiler
from hal_cpu.device import CpuDevice

LOOP = "#undef HAL_FOR_LAST\n#define HAL_FOR_LAST(axis, i) "
PRELUDES = {
    "an axis may be long": f"{LOOP}HAL_FOR(axis, i) if (i < 65535)",
    "a portable kernel runs": f"{LOOP}for (hal_index i = 0; i < HAL_WINDOW.axes[axis].end; ++i)",
    "float16 converts exactly": "#define hal_load_half(element) (2 * hal_load_half(element))",
    "scalars of every width arrive": "#define hal_int8 hal_uint8",
}


def flawed(prelude="", **methods):
    usual = hal.device("cpu")
    kind = type("Flawed", (CpuDevice,), {"prelude": f"{CpuDevice.prelude}\n{prelude}", **methods})
    device = kind(usual.info, usual.registry, Compiler.find(), 1)
    device.candidates = [one for one in usual.candidates if one.operator in ("copy", "tanh")]
    return device


@pytest.mark.parametrize("cause", PRELUDES)
def test_a_fault_in_the_prelude_is_the_only_failure(cause):
    assert [one.check for one in hal.validate(flawed(PRELUDES[cause])).failures] == [cause]


def test_what_depends_on_a_fault_is_skipped_and_the_rest_is_checked():
    validation = hal.validate(flawed(PRELUDES["an axis may be long"]))
    assert (
        validation.failures[0].detail == "a copy of (2, 131073, 1) is wrong from [0, 65535, 0] on"
    )
    skipped = [one for one in validation.outcomes if "windows: an axis may be long" in one.detail]
    assert [(one.subject, one.verdict) for one in skipped] == [("queues", "unsupported")] * 5
    assert validation.count("passed", "prelude") == 4
    assert validation.count("passed", "tanh.portable") > 0


@pytest.mark.parametrize(
    ("method", "cause"),
    [("read", "bytes survive a round trip"), ("compile", "a portable kernel runs")],
)
def test_a_method_that_raises_is_the_only_failure(method, cause):
    (failure,) = hal.validate(flawed(**{method: lambda *_: 1 / 0})).failures
    assert failure.check == cause
    assert "ZeroDivisionError" in failure.detail
