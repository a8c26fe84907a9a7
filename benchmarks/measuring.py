"""Running the suites, in a process that has loaded no runtime yet."""

import ctypes
import importlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

import hal
from benchmarks import report
from benchmarks.results import Run, Setting
from benchmarks.timing import Contest, hold, take_turn
from hal_cpu.compiler import Compiler

SUITES = (
    "models",
    "arrays",
    "operators",
    "shapes",
    "interfaces",
    "switching",
    "torch_compile",
    "deployed",
    "quantised",
    "decoders",
    "layers",
    "patches",
    "kernels",
    "batches",
    "callers",
    "startup",
    "compilers",
)
"""Each is a module with a function `contests(device, setting)`."""

_CHAINS, _LINKS = 12, 64  # Enough independent sums to hide their latency, in 16 registers.


def measure(
    setting: Setting, suites: Sequence[str], rounds: int, save: Callable[[Run], None]
) -> Run:
    for name in ("HAL_NUM_THREADS", "OMP_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"):
        os.environ[name] = str(setting.threads)
    os.environ.setdefault("HAL_TUNING", "0")
    os.environ["HAL_DEVICE"] = setting.device
    if setting.avx2:
        _hide_avx512()
    device = hal.device(setting.device)
    run = Run(device.info.spec, device.info.name, setting.threads, setting.avx2, 0, {})
    run = _with_limit(run, device)
    for name in suites:
        suite = importlib.import_module(f"benchmarks.{name}")
        hold_all(run, name, suite.contests(device, setting), rounds, save)
        run = _with_limit(run, device)  # On a shared machine it comes and goes.
    save(run)
    return run


def hold_all(
    run: Run, suite: str, contests: Iterable[Contest], rounds: int, save: Callable[[Run], None]
) -> None:
    """Add a suite to `run`. Each row is printed and saved at once; a failure spares the rest."""
    results = run.suites[suite] = []

    @contextmanager
    def noting_failure(work: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A peer may raise anything.
            run.failures.append(f"{work} FAILS: {type(error).__name__}: {error}")
            print(run.failures[-1], flush=True)
        save(run)

    with noting_failure(f"the rest of {suite}"):
        for contest in contests:
            with noting_failure(contest.work):
                results.append(hold(contest, rounds))
                report.print_row(results[-1], run)


def _with_limit(run: Run, device: hal.Device) -> Run:
    return replace(run, limit_gflops=max(run.limit_gflops, _limit_gflops(device)))


def _hide_avx512() -> None:
    """ONNX Runtime has no switch for it, so the processor itself is made to deny it."""
    source = Path(__file__).with_name("hide_avx512.c").read_text()
    if error := ctypes.CDLL(str(Compiler.find().build(source))).hide_avx512():
        raise SystemExit(f"this system cannot trap CPUID, which --avx2 needs: {os.strerror(error)}")
    # The compiler is another process, and sees the processor as it is.
    os.environ["HAL_CFLAGS"] = f"{os.environ.get('HAL_CFLAGS', '')} -mno-avx512f -mno-avxvnni"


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
