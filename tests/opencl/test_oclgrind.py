"""The kernels that GPUs run, in a simulator that reports races and stray accesses."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EVERY_KERNEL_ONCE = Path(__file__).parents[1] / "support/every_kernel_once.py"

PLANTED = """
import hal
out = hal.device("opencl").empty(64, "int32")
hal.native_kernel("planted", {{"opencl": {body!r}}}, group_size=64)(out=out)
out.numpy()
"""


def simulate(folder, *arguments):
    """What Python prints, and what Oclgrind finds."""
    done = subprocess.run(
        ["oclgrind", "--data-races", "--uniform-writes", sys.executable, *arguments],
        cwd=folder,
        env={**os.environ, "HAL_OPENCL_KERNELS": "tiled"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, re.sub(r"\d+ warnings? generated\.\n", "", done.stderr)


@pytest.mark.parametrize(
    "dtype",
    ["float32", *(pytest.param(one, marks=pytest.mark.slow) for one in ("float16", "float64"))],
)
def test_no_kernel_races_or_strays(tmp_path, dtype):
    ran, findings = simulate(tmp_path, EVERY_KERNEL_ONCE, "opencl:oclgrind", dtype)
    convolutions = {f"conv2d.tiled{form}" for form in ("", "_split", "_winograd2", "_winograd4")}
    assert {*convolutions, "matmul.tiled", "reshape_weights.tiled"} < set(ran.split())
    assert findings == ""


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("args.out.data[HAL_ITEM_ID + 1] = 0;", "Invalid write"),
        (
            "HAL_LOCAL int t[64]; t[HAL_LOCAL_ID] = 1; args.out.data[HAL_ITEM_ID] = t[0];",
            "data race",
        ),
    ],
)
def test_planted_fault_is_found(tmp_path, body, finding):
    assert finding in simulate(tmp_path, "-c", PLANTED.format(body=body))[1]
