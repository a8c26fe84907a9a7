"""What PoCL needs from the system. Without it, PoCL hides its device or aborts the process."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

import pyopencl as cl

import hal
from hal.backend import Lock

NAME = "Portable Computing Language"

_RUN_A_KERNEL = f"""
import pyopencl as cl
platform = next(one for one in cl.get_platforms() if one.name == {NAME!r})
queue = cl.CommandQueue(cl.Context(platform.get_devices(cl.device_type.CPU)[:1]))
cl.Program(queue.context, "kernel void f() {{}}").build().f(queue, (1,), None).wait()
"""


def check_cache(platform: cl.Platform) -> None:
    """Raise if this is PoCL, and it cannot write the folder in which it compiles."""
    if platform.name != NAME:
        return
    folder = _cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise hal.DeviceError(
            f"PoCL is installed, but cannot write its cache {folder}: {error.strerror}. Set "
            f"POCL_CACHE_DIR to a writable folder"
        ) from None


def obstacle(native: cl.Device) -> str | None:
    """Why loading a kernel would abort the process."""
    if sys.platform == "linux" and _is_processor(native):
        with suppress(OSError):
            if os.statvfs(folder := _cache_folder()).f_flag & os.ST_NOEXEC:
                return f"its cache {folder} is mounted noexec. Set POCL_CACHE_DIR to another"
    return None


def check_linker(native: cl.Device) -> None:
    """Raise if this is PoCL's processor, and a kernel's first launch would abort the process."""
    if not _is_processor(native):
        return
    if not shutil.which("ld", path=os.environ.get("PATH", "")) and not _links():
        raise hal.CompileError(
            "PoCL links each kernel with `ld`, which is not on PATH. Add its folder to PATH, or "
            "install it: `apt install binutils`"
        )


def launcher(context: cl.Context, source: str) -> Callable[..., object]:
    """What enqueues a program's kernels. PoCL takes programs of one source for the same."""
    (native,) = context.devices
    version = re.match(r"\d+", native.driver_version)
    if _is_processor(native) and (not version or int(version[0]) < 7):
        return _turns.setdefault((context, source), _Turns()).enqueue
    return cl.enqueue_nd_range_kernel


class _Turns:
    """Keeps a program's launches on different queues from running at the same time.

    Before version 7, PoCL loads a kernel anew for a wider launch, and may abort if narrower ones
    are still running: it takes their end for the new one's. Each launch has all the cores anyway.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._last: tuple[cl.CommandQueue, cl.Event] | None = None

    def enqueue(
        self, queue: cl.CommandQueue, kernel: cl.Kernel, size: tuple[int], group: tuple[int]
    ) -> None:
        with self._lock:
            earlier = []
            if self._last and self._last[0] is not queue:
                self._last[0].flush()
                earlier = [self._last[1]]
            event = cl.enqueue_nd_range_kernel(queue, kernel, size, group, None, earlier)
            self._last = queue, event


_turns: WeakValueDictionary[tuple[cl.Context, str], _Turns] = WeakValueDictionary()


def _is_processor(native: cl.Device) -> bool:
    return native.platform.name == NAME and bool(native.type & cl.device_type.CPU)


def _cache_folder() -> Path:
    users = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    return Path(os.environ.get("POCL_CACHE_DIR") or Path(users, "pocl", "kcache"))


@functools.cache
def _links() -> bool:
    """Some builds of PoCL bring a linker, so a process that may abort is sent to find out."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "POCL_CACHE_DIR": empty, "PYOPENCL_NO_CACHE": "1"}
        command = [sys.executable, "-c", _RUN_A_KERNEL]
        done = subprocess.run(command, cwd=empty, env=environment, capture_output=True, check=False)
    return done.returncode == 0
