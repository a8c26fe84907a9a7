"""One file for several kinds of processor."""

import platform
import shutil

import numpy as np
import pytest

import hal
from compiling import compiled, encoder, tokens

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("aarch64-linux-gnu-gcc"),
    reason="it needs x86-64 and a cross compiler for ARM",
)


def test_the_best_target_that_runs_here_is_taken(tmp_path):
    targets = "--target aarch64 --target x86-64 --target avx2"
    function = hal.load(compiled(tmp_path, encoder(), f"--extent length=9 {targets}"))
    assert function.device.info.name == "avx2"
    exact = hal.load(encoder(), "reference").evaluate(tokens(9))["y"]
    np.testing.assert_allclose(function.evaluate(tokens(9))["y"], exact, atol=1e-6)


def test_a_file_for_another_processor_is_refused(tmp_path):
    path = compiled(tmp_path, encoder(), "--extent length=9 --target aarch64")
    with pytest.raises(hal.UnsupportedError, match=r"for aarch64 \(linux, aarch64\), which this"):
        hal.load(path)
