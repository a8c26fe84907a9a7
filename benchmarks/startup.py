"""A whole process that loads ResNet-50 and runs it once: its time, and its peak memory."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hal
from benchmarks import networks
from benchmarks.results import OURS, Setting
from benchmarks.timing import Contest
from hal.core.dtypes import Array

# What `wait` reports would include the memory of this process, from before the child's `exec`.
_REPORT_PEAK = """
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
_HAL = """
from hal.cli import main
assert not main(["run", {model!r}, "--input", "x.npy", "--output", "y.npz", "--device", {spec!r}])
"""
_ONNX_RUNTIME = """
import numpy, onnxruntime
(logits,) = onnxruntime.InferenceSession({model!r}).run(None, {{"image": numpy.load("x.npy")}})
numpy.savez("y.npz", logits=logits)
"""


def contests(device: hal.Device, setting: Setting) -> Iterator[Contest]:
    if setting.avx2:  # The peer's process would see AVX-512 again.
        return
    model = str(networks.exported("resnet50", setting.folder).absolute())
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch, "x.npy"), networks.photograph())
        for is_warm in (False, True):
            yield _contest(device.info.spec, model, Path(scratch), is_warm=is_warm)


def _contest(spec: str, model: str, folder: Path, *, is_warm: bool) -> Contest:
    peaks: dict[str, int] = {}

    def run(name: str, script: str) -> Array:
        cache = str(folder / "cache") if is_warm else tempfile.mkdtemp(dir=folder)
        kibibytes = subprocess.check_output(
            [sys.executable, "-c", script.format(model=model, spec=spec) + _REPORT_PEAK],
            cwd=folder,
            env={**os.environ, "HAL_CACHE_DIR": cache, "POCL_CACHE_DIR": cache},
        )
        peaks[name] = max(peaks.get(name, 0), int(kibibytes) << 10)
        with np.load(folder / "y.npz") as outputs:
            return outputs["logits"]

    contestants = {
        OURS: lambda: run(OURS, _HAL),
        "ONNX Runtime": lambda: run("ONNX Runtime", _ONNX_RUNTIME),
    }
    work = f"hal run resnet50, {'warm' if is_warm else 'empty'} cache"
    return Contest(work, contestants, tolerance=1e-4, peak_bytes=peaks)
