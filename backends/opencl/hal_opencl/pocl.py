"""What PoCL needs from the system. Without it, PoCL hides its device or aborts the process."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyopencl as cl

import hal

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
    chosen = os.environ.get("POCL_CACHE_DIR")
    users = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    folder = Path(chosen) if chosen else Path(users, "pocl", "kcache")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        # PyOpenCL's own cache lies beside PoCL's usual one, and would fail next.
        raise hal.DeviceError(
            f"PoCL is installed, but cannot write its cache {folder}: {error.strerror}. Set "
            f"POCL_CACHE_DIR to a writable folder{'' if chosen else ', and PYOPENCL_NO_CACHE=1'}"
        ) from None


def check_linker(native: cl.Device) -> None:
    """Raise if this is PoCL's processor, and a kernel's first launch would abort the process."""
    if native.platform.name != NAME or not native.type & cl.device_type.CPU:
        return
    if not shutil.which("ld", path=os.environ.get("PATH", "")) and not _links():
        raise hal.CompileError(
            "PoCL links each kernel with `ld`, which is not on PATH. Add its folder to PATH, or "
            "install it: `apt install binutils`"
        )


@functools.cache
def _links() -> bool:
    """Some builds of PoCL bring a linker, so a process that may abort is sent to find out."""
    with tempfile.TemporaryDirectory() as empty:
        environment = {**os.environ, "POCL_CACHE_DIR": empty, "PYOPENCL_NO_CACHE": "1"}
        command = [sys.executable, "-c", _RUN_A_KERNEL]
        done = subprocess.run(command, cwd=empty, env=environment, capture_output=True, check=False)
    return done.returncode == 0
