"""Opening an extension's file, and checking what it declares."""

import ctypes
import hashlib
import io
from pathlib import Path
from typing import Any

from hal.base import ExtensionError, UnsupportedError, libraries
from hal.extension.abi import constant, ffi, text
from hal.files.reading import reading
from hal.kernels.cache import cached_build


def open_library(path: Path, backend: str) -> tuple[Any, dict[str, Any]]:
    """The library's `hal_library` structure, and the `hal_function` of each name."""
    declared = _declaration(path)
    if not 1 <= declared.abi_version <= (ours := constant("ABI_VERSION")):
        raise UnsupportedError(
            f"the extension {path} has ABI version {declared.abi_version}, but this hal has "
            f"{ours}; rebuild it against the header in hal.get_include()"
        )
    if backend not in (backends := text(declared.backends).split()):
        raise UnsupportedError(
            f"the extension {path} is for {' and '.join(backends) or 'no backend'}, not {backend}"
        )
    exports: dict[str, Any] = {}
    for index in range(declared.function_count if declared.functions else 0):
        name = text((export := declared.functions[index]).name)
        if not name or name in exports or not export.run or export.outputs < 0:
            raise ExtensionError(
                f"function {index} of the extension {path} needs a name of its own, "
                f"code to run, and a fixed count of outputs"
            )
        exports[name] = export
    return declared, exports


def _declaration(path: Path) -> Any:
    with reading(path) as file:
        content = file.read()
    if _is_truncated(content):
        raise ExtensionError(f"the extension {path} is truncated or damaged; build it again")
    # The loader knows a library by its path, and maps the file itself. A copy named by its
    # contents makes a rebuilt library a new one, and leaves the code that is running intact.
    digest = hashlib.sha256(content).hexdigest()
    copy = cached_build("extension", digest, lambda target: target.write_bytes(content))
    try:
        # Never unloaded: a library's threads and exit handlers may outlive every load of it.
        symbol = ctypes.c_char.in_dll(libraries.open_library(copy), "hal_extension")
    except OSError as error:
        raise ExtensionError(f"{path} is not a library that can be loaded: {error}") from None
    except ValueError:
        raise ExtensionError(
            f"{path} is not a hal extension: it lacks the symbol hal_extension, "
            f"which hal_extension.h declares"
        ) from None
    return ffi.cast("hal_library*", ctypes.addressof(symbol))


def _is_truncated(content: bytes) -> bool:
    """The loader does not check this, and the first touch of a missing page kills the process."""
    from elftools.common.exceptions import ELFError  # Few programs load one, and all import hal.
    from elftools.elf.elffile import ELFFile

    if not content.startswith(b"\x7fELF"):
        return False
    try:
        file = ELFFile(io.BytesIO(content))
        ends = [segment["p_offset"] + segment["p_filesz"] for segment in file.iter_segments()]
    except ELFError:
        return True
    sections_end = file["e_shoff"] + file["e_shnum"] * file["e_shentsize"]
    return bool(max(sections_end, *ends, 0) > len(content))
