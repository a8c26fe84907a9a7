"""A whole backend: memory, a compiler and a launch. It inherits every operator from hal."""

import ctypes
import platform
import shutil
import subprocess
from pathlib import Path

import hal
from hal.backend import (
    C_PRELUDE,
    Arguments,
    Array,
    Backend,
    Program,
    Registry,
    cached_build,
    hookimpl,
    host_memory,
)

# Integers must wrap around, as they do in NumPy.
COMPILER = ["cc", "-std=c11", "-O2", "-fwrapv", "-shared", "-fPIC"]

libc = ctypes.CDLL(None)
libc.malloc.argtypes, libc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
libc.free.argtypes, libc.free.restype = [ctypes.c_void_p], None


@hookimpl
def hal_backends() -> list[Backend]:
    return [MinimalBackend()]


class MinimalBackend(Backend):
    name = "minimal"
    api_version = 1

    def devices(self) -> list[hal.DeviceInfo]:
        if not shutil.which("cc"):
            raise hal.DeviceError("there is no C compiler called cc; install GCC or Clang")
        return [hal.DeviceInfo(backend=self.name, name="One core", memory=host_memory())]

    def open(self, info: hal.DeviceInfo, registry: Registry) -> hal.Device:
        return MinimalDevice(info, registry)


class MinimalDevice(hal.Device):
    """A buffer's handle is its address. hal pools the buffers and checks every access."""

    prelude = C_PRELUDE

    def allocate(self, nbytes: int) -> int:
        if not (address := libc.malloc(nbytes)):
            raise MemoryError
        return int(address)

    def free(self, handle: int) -> None:
        libc.free(handle)

    def write(self, handle: int, offset: int, data: Array) -> None:
        ctypes.memmove(handle + offset, data.ctypes.data, data.nbytes)

    def read(self, handle: int, offset: int, into: Array) -> None:
        ctypes.memmove(into.ctypes.data, handle + offset, into.nbytes)

    def synchronize(self) -> None:
        """A launch has finished when it returns."""

    def compile(self, source: str, entry: str) -> Program:
        def build(library: Path) -> None:
            command = [*COMPILER, "-o", str(library), "-x", "c", "-", "-lm"]
            done = subprocess.run(
                command, input=source, capture_output=True, text=True, check=False
            )
            if done.returncode:
                raise hal.CompileError(done.stderr)

        target = " ".join([platform.platform(), *COMPILER])
        return MinimalProgram(cached_build(target, source, build), entry)


class MinimalProgram(Program):
    def __init__(self, library: Path, entry: str) -> None:
        self._function = ctypes.CDLL(str(library))[entry]
        self._function.restype = None

    def launch(self, window: hal.Window, arguments: Arguments, queue: hal.Queue) -> None:
        buffers = (ctypes.c_void_p * len(arguments.buffers))(*arguments.buffers)
        self._function(window.packed, arguments.values, buffers)
