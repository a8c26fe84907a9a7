"""Loading machine code. What the system's loader refuses raises `OSError`.

Nothing is ever unloaded: idle workers sit in the pool's code, and recordings hold addresses.
"""

import ctypes
import os
import sys
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from hal.base.locks import Lock

_MODE = getattr(os, "RTLD_NODELETE", 0)
_unpacked: dict[str, ctypes.CDLL] = {}
_lock = Lock()


def open_library(path: Path) -> ctypes.CDLL:
    """Load a shared library, even from a file system that is mounted `noexec`."""
    if sys.platform == "linux" and os.statvfs(path).f_flag & os.ST_NOEXEC:
        return unpack_library(path.read_bytes())
    return _loaded(str(path))


def unpack_library(content: bytes | memoryview) -> ctypes.CDLL:
    """Load a library from its bytes. Equal ones load once, so models share a thread pool."""
    digest = xxh3_128_hexdigest(content)
    with _lock:
        if digest not in _unpacked:
            load = _from_memory if hasattr(os, "memfd_create") else _from_a_folder
            _unpacked[digest] = load(content, digest)
        return _unpacked[digest]


def _from_memory(content: bytes | memoryview, digest: str) -> ctypes.CDLL:
    with os.fdopen(os.memfd_create("hal"), "wb") as file:  # type: ignore[attr-defined, unused-ignore]
        file.write(content)
        file.flush()
        # The loader knows a library by the spelling of its path, and this descriptor's number
        # will come again. So the digest is spelt out in steps that lead nowhere.
        steps = "".join("./" if bit == "1" else "/" for bit in f"{int(digest, 16):0128b}")
        return _loaded(f"/proc/self/fd/{steps}{file.fileno()}")


def _from_a_folder(content: bytes | memoryview, digest: str) -> ctypes.CDLL:
    import atexit
    import shutil
    import tempfile

    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="hal-"), ignore_errors=True)
    (path := Path(folder, f"{digest}.dll")).write_bytes(content)
    return _loaded(str(path))


def _loaded(path: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path, _MODE)
    except OSError as error:  # The path is a copy's, which means nothing to a user.
        raise OSError(str(error).removeprefix(f"{path}: ").replace(path, "it")) from None
