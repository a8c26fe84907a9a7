"""The processor, as a device that runs a compiled model's machine code and compiles nothing."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from hal.compiled.container import Reader
from hal.core.device import DeviceInfo
from hal.core.dtypes import ALL_DTYPES
from hal.core.errors import FileError, UnsupportedError
from hal.core.host import HostDevice, host_memory
from hal.core.processors import architecture
from hal.core.program import Launch, Program, Replay, TableLaunch
from hal.core.queue import Queue
from hal.core.thread_pool import ThreadPool, open_library

_unpacked: dict[tuple[int, ...], Path] = {}
"""The libraries so far, by size and checksum. So models share their pool of threads."""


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

    def record(self, launches: Sequence[Launch]) -> Replay:
        return self._pool.record(launches)

    def record_template(self, launches: Sequence[TableLaunch]) -> Callable[[bytes, Queue], None]:
        return self._pool.record_template(launches)


def runs_here(file: Reader, target: dict[str, Any]) -> bool:
    if (target["system"], target["machine"]) != (sys.platform, architecture()):
        return False
    probe = open_library(_library(file, target["library"])).hal_is_supported
    probe.restype = ctypes.c_bool
    return bool(probe())


def _library(file: Reader, number: int) -> Path:
    """A loader takes only files. On Linux this one is in memory, so no folder need be writable."""
    content, (_, *key) = file.blob(number), file.index["blobs"][number]
    if tuple(key) not in _unpacked:
        try:
            if hasattr(os, "memfd_create"):
                path = Path(f"/proc/self/fd/{os.memfd_create('hal')}")
            else:
                path = Path(_scratch_folder(), f"{len(_unpacked)}-{key[1]:x}.dll")
            path.write_bytes(content.data)
        except OSError as error:
            raise FileError(f"cannot unpack the code of {file.path}: {error}") from error
        _unpacked.setdefault(tuple(key), path)
    return _unpacked[tuple(key)]


def _scratch_folder() -> str:
    import atexit
    import shutil
    import tempfile

    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="hal-"), ignore_errors=True)
    return folder
