"""Seeing past OpenMP, which may bind a thread to one of the processors that the process has.

With `OMP_PROC_BIND`, importing PyTorch does that to the main thread.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_ONLY_IF_LOADED = getattr(os, "RTLD_NOLOAD", 0)


def may_bind() -> bool:
    return hasattr(os, "sched_getaffinity") and any(map(os.environ.get, _VARIABLES))


def unbound(mask: set[int]) -> set[int]:
    """The processors of all of OpenMP's places, if a thread's mask is one of those places."""
    for runtime in _runtimes() if may_bind() else ():
        places = [_place(runtime, number) for number in range(runtime.omp_get_num_places())]
        if len(places) > 1 and mask in places:
            return mask.union(*places)
    return mask


def _runtimes() -> Iterator[ctypes.CDLL]:
    """The OpenMP runtimes that are loaded. Packages bring their own, under other names."""
    with suppress(OSError):
        maps = Path("/proc/self/maps").read_bytes()
        for path in sorted(set(re.findall(rb"/.*/lib[gi]?omp5?[-.].*", maps))):
            runtime = ctypes.CDLL(os.fsdecode(path), _ONLY_IF_LOADED)
            if hasattr(runtime, "omp_get_num_places"):
                yield runtime


def _place(runtime: ctypes.CDLL, number: int) -> set[int]:
    processors = (ctypes.c_int * runtime.omp_get_place_num_procs(number))()
    runtime.omp_get_place_proc_ids(number, processors)
    return set(processors)
