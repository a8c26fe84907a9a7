"""Running the suites, in a process that has loaded no runtime yet."""

import ctypes
import importlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console

import hal
from benchmarks.results import Run, Setting
from benchmarks.timing import hold, take_turn
from hal_cpu.compiler import Compiler

SUITES = ("models", "layers", "patches", "batches", "callers", "startup")
"""Each is a module with a function `contests(device, setting)`."""

_CHAINS, _LINKS = 12, 64  # Enough independent sums to hide their latency, in 16 registers.


def measure(setting: Setting, suites: Sequence[str], rounds: int) -> Run:
    for name in ("HAL_NUM_THREADS", "OMP_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"):
        os.environ[name] = str(setting.threads)
    if setting.avx2:
        _hide_avx512()
    device, results = hal.device(setting.device), {name: [] for name in suites}
    with Console(stderr=True).status("Starting") as status:
        # On a shared machine the limit comes and goes, so it is tried again after each suite.
        limit = _limit_gflops(device)
        for name in suites:
            for contest in importlib.import_module(f"benchmarks.{name}").contests(device, setting):
                status.update(contest.work)
                results[name].append(hold(contest, rounds))
            limit = max(limit, _limit_gflops(device))
    return Run(device.info.spec, device.info.name, setting.threads, setting.avx2, limit, results)


def _hide_avx512() -> None:
    """ONNX Runtime has no switch for it, so the processor itself is made to deny it."""
    source = Path(__file__).with_name("hide_avx512.c").read_text()
    if error := ctypes.CDLL(str(Compiler.find().build(source))).hide_avx512():
        raise SystemExit(f"this system cannot trap CPUID, which --avx2 needs: {os.strerror(error)}")
    # The compiler is another process, and sees the processor as it is.
    os.environ["HAL_CFLAGS"] = f"{os.environ.get('HAL_CFLAGS', '')} -mno-avx512f"


def _limit_gflops(device: hal.Device) -> float:
    """The best rate of float32 multiply-adds on values in registers."""
    sums = [f"sum{chain}" for chain in range(_CHAINS)]
    lines = [
        *(f"real {name} = x + {chain};" for chain, name in enumerate(sums)),
        *(f"{name} = fma({name}, x, x);" for _ in range(_LINKS) for name in sums),
        f"out = {' + '.join(sums)};",
    ]
    kernel = hal.portable_kernel("limit", "\n".join(lines), inputs=("x",))
    x = device.tensor(np.full(1 << (28 if device.info.is_gpu else 23), 0.5, np.float32))
    out = x.copy()

    def run() -> None:
        kernel(out=out, x=x)
        device.synchronize()

    return 2 * _CHAINS * _LINKS * x.size / min(take_turn(run) for _ in range(9)) / 1e9
