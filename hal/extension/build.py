"""Building an extension from source."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from hal.base import ArgumentError, FileError
from hal.extension.abi import get_include
from hal.files.writing import check_destinations, replacing
from hal.kernels.tools import C_COMPILER, Tool
from hal.plugin.selection import machine

_CXX_COMPILER = Tool("C++ compiler", "CXX", ("c++", "g++", "clang++"), "`apt install g++`", "c++")
_NVCC = Tool("CUDA compiler", "CUDACXX", ("nvcc",), "it comes with the CUDA Toolkit")

# As in hal's own kernels, a product and a sum fuse only where the source asks.
_HOST_FLAGS = ("-fPIC", "-fvisibility=hidden", "-ffp-contract=off")
_NVCC_HOST_FLAGS = ("/fp:precise",) if sys.platform == "win32" else _HOST_FLAGS
_CUDA_FLAGS = (f"-Xcompiler={','.join(_NVCC_HOST_FLAGS)}", "--fmad=false", "-arch=all-major")
_LANGUAGES = {
    ".c": (C_COMPILER, _HOST_FLAGS),
    ".cc": (_CXX_COMPILER, _HOST_FLAGS),
    ".cpp": (_CXX_COMPILER, _HOST_FLAGS),
    ".cu": (_NVCC, _CUDA_FLAGS),
}


def build_extension(
    source: str | os.PathLike[str],
    library: str | os.PathLike[str],
    *,
    backend: str,
    flags: Sequence[str] = (),
) -> Path:
    """Compile a .c, .cpp or .cu file into `library`, whose path is returned. No device is needed.

    `flags` come last, and may name further sources. A failure keeps a library that exists.
    """
    source, library, backends = Path(source), Path(library), machine().plugins.backends
    if source.suffix not in _LANGUAGES:
        raise ArgumentError(f"an extension's source ends in one of {list(_LANGUAGES)}: {source}")
    if backend not in backends:
        raise ArgumentError(f"there is no backend {backend!r}, only {sorted(backends)}")
    if isinstance(flags, str):
        raise ArgumentError(f"flags are a list of words, such as {flags.split()}")
    if not source.is_file():
        raise FileError(f"the source {source} does not exist")
    check_destinations([library], sources=[source])
    tool, language_flags = _LANGUAGES[source.suffix]
    command = [*tool.find(), "-shared", "-O3", *language_flags, f"-I{get_include()}"]
    libraries = [] if sys.platform == "win32" else ["-lm"]
    with replacing(library) as partial:
        files = [str(source.absolute()), "-o", str(partial.absolute())]
        tool.run([*command, *files, *backends[backend].extension_flags, *flags, *libraries])
    return library
