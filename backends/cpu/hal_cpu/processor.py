"""The registers, instructions and caches of the processor."""

from __future__ import annotations

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from hal.backend import DType, compute_type
from hal_cpu.compiler import Compiler

_USUAL_CACHE_SIZES = {2: 512 << 10, 3: 16 << 20}


@dataclass(frozen=True)
class Vectors:
    """The vector registers that the compiler may use."""

    nbytes: int
    count: int
    spare: int = 1
    """How many the micro-kernel must leave for elements of its left operand."""
    pointers: int = 8
    """For how many rows of that operand there are integer registers."""

    @classmethod
    def of(cls, compiler: Compiler) -> Vectors:
        if compiler.defines("__aarch64__"):
            return NEON
        if compiler.defines("__AVX512F__"):
            return cls(64, 32)
        return cls(32 if compiler.defines("__AVX__") else 16, 16)

    def lanes(self, dtype: DType) -> int:
        """Of a vector of the type in which `dtype` is computed."""
        return self.nbytes // compute_type([dtype]).itemsize


# Its multiply-add cannot read memory, and Clang loads the next rows' elements early.
NEON = Vectors(16, 32, spare=3, pointers=12)


def dot_byte(compiler: Compiler) -> DType | None:
    """The kind of byte that one instruction multiplies by int8 and sums exactly, if any."""
    if compiler.defines("__AVX512VNNI__" if compiler.defines("__AVX512F__") else "__AVXVNNI__"):
        return np.dtype(np.uint8)
    return np.dtype(np.int8) if compiler.defines("__ARM_FEATURE_DOTPROD") else None


def dots_bfloat16(compiler: Compiler) -> bool:
    """Whether one instruction multiplies pairs of them. Beside AMX, it is no faster than floats."""
    return compiler.defines("__AVX512BF16__") and not compiler.defines("__AMX_BF16__")


def cache_size(level: Literal[2, 3]) -> int:
    """In bytes. If the system does not tell, it is a usual one."""
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        size = re.fullmatch(r"(\d+)K\n", _read(cache / "size"))
        if size and _read(cache / "level") == f"{level}\n":
            return int(size[1]) << 10
    return _USUAL_CACHE_SIZES[level]


def processor_name() -> str:
    described = re.search(r"^model name\s*: (.+)$", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return described[1] if described else platform.processor() or platform.machine()


def _read(path: Path) -> str:
    """A file of the kernel's, which other systems lack."""
    return path.read_text() if os.access(path, os.R_OK) else ""
