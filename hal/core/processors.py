"""The processors that this process may use."""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from hal.core.errors import ConfigError
from hal.core.expression import variable

MAX_THREADS = 1024
THREADS = variable("hal.threads")
"""Stands for their count while a model is compiled ahead of time."""


def architecture() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def thread_count(root: Path = Path("/")) -> int:
    """`HAL_NUM_THREADS`, or as many as both the affinity mask and the container allow."""
    if chosen := os.environ.get("HAL_NUM_THREADS", "").strip():
        if not chosen.isdecimal() or not 1 <= int(chosen) <= MAX_THREADS:
            raise ConfigError(f"HAL_NUM_THREADS must be 1 to {MAX_THREADS}, not {chosen!r}")
        return int(chosen)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, MAX_THREADS, *map(math.ceil, _quotas(root)))


def _quotas(root: Path) -> Iterator[float]:
    """The limit, in processors, of each control group that this process is inside."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(group.lstrip("/"))
        for level in (own, *own.parents):
            match " ".join(_read(mount / level / name) for name in files).split():
                case [quota, period] if quota.isdecimal():
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    """A file of the kernel's, which other systems lack."""
    return path.read_text() if os.access(path, os.R_OK) else ""
