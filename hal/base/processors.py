"""The processors that this process may use."""

import math
import os
import platform

from hal.base import control_groups, openmp
from hal.base.errors import ConfigError

MAX_THREADS = 1024


def architecture() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def allowed_processors() -> set[int]:
    """The numbers of the processors in the affinity mask."""
    if hasattr(os, "sched_getaffinity"):
        return openmp.unbound(set(os.sched_getaffinity(0)))
    return set(range(os.cpu_count() or 1))


def processor_count() -> int:
    """The number of processors that both the affinity mask and the container's quota allow."""
    quotas = map(math.ceil, control_groups.processor_quotas())
    return min(len(allowed_processors()), MAX_THREADS, *quotas)


def thread_count() -> int:
    """`HAL_NUM_THREADS`, or else one for each processor."""
    if chosen := os.environ.get("HAL_NUM_THREADS", "").strip():
        if not chosen.isdecimal() or not 1 <= int(chosen) <= MAX_THREADS:
            raise ConfigError(f"HAL_NUM_THREADS must be 1 to {MAX_THREADS}, not {chosen!r}")
        return int(chosen)
    return processor_count()


def unbind_thread() -> None:
    """Let a new thread, and the programs that it starts, leave the place of OpenMP's first."""
    if hasattr(os, "sched_setaffinity") and openmp.may_bind():
        os.sched_setaffinity(0, allowed_processors())
