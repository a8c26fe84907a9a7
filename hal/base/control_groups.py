"""The limits that Linux's control groups, and so containers, set on this process."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

ROOT = Path("/")
_NO_LIMIT = 2**62  # Version 1 of the interface says "none" by a number above this.


def processor_quotas() -> Iterator[float]:
    """The quota of each control group that has one, in processors."""
    for group in _groups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():
                yield int(quota) / int(period)


def memory_limits() -> Iterator[tuple[int, int]]:
    """Each control group's memory limit, and the bytes in use that the system cannot drop."""
    for group in _limited_groups(ROOT):
        if (limit := _memory_limit(group)) < _NO_LIMIT:
            words = _words(group, "memory.stat")
            counts = dict(zip(words[::2], words[1::2], strict=False))
            kinds = ("anon", "shmem") if "anon" in counts else ("total_rss", "total_shmem")
            yield limit, sum(int(counts.get(kind, 0)) for kind in kinds)


@functools.cache  # Every large allocation asks, and most groups have no limit.
def _limited_groups(root: Path) -> list[Path]:
    return [group for group in _groups("memory") if _memory_limit(group) < _NO_LIMIT]


def _memory_limit(group: Path) -> int:
    limit = "".join(_words(group, "memory.max", "memory.limit_in_bytes"))
    return int(limit) if limit.isdecimal() else _NO_LIMIT


def _groups(controller: str) -> Iterator[Path]:
    """The folder of each group that this process is inside, in either version of the interface."""
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            own = PurePosixPath(group.lstrip("/"))
            yield from (mount / level for level in (own, *own.parents))


def _words(group: Path, *files: str) -> list[str]:
    return [word for name in files for word in _read(group / name).split()]


def _read(path: Path) -> str:
    """A file of the kernel's, which other systems lack."""
    return os.fsdecode(path.read_bytes()) if os.access(path, os.R_OK) else ""
