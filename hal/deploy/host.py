"""The processor, as a device that runs a compiled model's machine code and compiles nothing."""

import ctypes
import platform
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from hal.base import ALL_DTYPES, UnsupportedError
from hal.base.libraries import unpack_library
from hal.base.processors import architecture
from hal.core import DeviceInfo, Queue
from hal.core.host import HostDevice, host_memory
from hal.core.program import Program, TableLaunch
from hal.deploy.container import Reader
from hal.runtime.thread_pool import ThreadPool


class StoredDevice(HostDevice):
    def __init__(self, file: Reader, target: dict[str, Any]) -> None:
        info = DeviceInfo(
            backend="cpu", name=target["name"], memory=host_memory(), dtypes=ALL_DTYPES
        )
        super().__init__(info, cast(Any, None))
        self._library = _library(file, target["library"])
        self._pool = ThreadPool(_library(file, target["pool"]))
        self.optimal_thread_count = self._pool.threads

    def stored_program(self, name: str) -> Program:
        return self._pool.program(self._library, name)

    def kernel(self, operator: str, /, *inputs: Any, **options: Any) -> Any:
        raise UnsupportedError(
            'a compiled model\'s device runs nothing else; open hal.device("cpu")'
        )

    def record_template(self, launches: Sequence[TableLaunch]) -> Callable[[bytes, Queue], None]:
        return self._pool.record_template(launches)


def runs_here(file: Reader, target: dict[str, Any]) -> bool:
    if (target["system"], target["machine"]) != (sys.platform, architecture()):
        return False
    probe = _library(file, target["library"]).hal_is_supported
    probe.restype = ctypes.c_bool
    return bool(probe())


def _library(file: Reader, number: int) -> ctypes.CDLL:
    content = file.blob(number)
    try:
        return unpack_library(content.data)
    except OSError as error:
        needs = ""
        if sys.platform == "linux":
            own = " ".join(platform.libc_ver()).strip() or "another C library"
            needs = (
                f". On Linux it needs /proc, and the C library that it was compiled for: usually "
                f"glibc 2.28 or later, where this system has {own}. If it is from an earlier hal, "
                f"compile it again"
            )
        raise UnsupportedError(
            f"this system cannot load the code of {file.path}: {error}{needs}"
        ) from error
