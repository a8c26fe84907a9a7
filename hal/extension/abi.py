"""The header, as Python sees it."""

import functools
import sys
from pathlib import Path
from typing import Any

import cffi

_RULE = "// --- hal reads the declarations between these rules. ---"
# cffi gives constants only through a library.
_ANY_LIBRARY = "kernel32.dll" if sys.platform == "win32" else None


def get_include() -> str:
    """The folder that holds hal_extension.h."""
    return str(Path(__file__).parent / "include")


ffi: Any = cffi.FFI()
"""The one parse of the header. Structures from two would not be of the same type."""
ffi.cdef(Path(get_include(), "hal_extension.h").read_text("utf-8").split(_RULE)[1])


@functools.cache
def constant(name: str) -> int:
    """The value of `HAL_<name>`."""
    return int(getattr(ffi.dlopen(_ANY_LIBRARY), f"HAL_{name.upper()}"))


def pointer(address: int) -> Any:
    return ffi.cast("void*", address)


def text(start: Any) -> str:
    """A library's C string. NULL is empty."""
    return bytes(ffi.string(ffi.cast("char*", start))).decode(errors="replace") if start else ""
