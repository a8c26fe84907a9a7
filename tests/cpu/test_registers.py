"""Each compiler that is installed keeps the sums of each tile in registers."""

import platform
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from hal.backend import C_COMPILER, C_PRELUDE, read_source
from hal_cpu.compiler import Compiler
from hal_cpu.processor import Vectors
from hal_cpu.tiling import Tiling

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64's compilers")

_STACK = r"(\(%rsp\)|-\d+\(%rbp\))"
VECTOR_ON_THE_STACK = re.compile(rf"%[yz]mm.*{_STACK}|{_STACK}.*%[yz]mm|\bq\d+, \[(sp|x29)")
MOVE = re.compile(r"vmovaps\s+%[yz]mm\d+, %[yz]mm")
RELOAD = re.compile(r"vfmadd\w+\s+-?\w*\([^)]*\), ")  # Of the panel, for each row.


def inner_loop(compiler, vectors, tiling, real="float", headers=(), **others):
    """The assembly of the micro-kernel's longest run of multiply-adds between jumps."""
    defines = {
        "VECTOR_BYTES": vectors.nbytes,
        **tiling.defines,
        "min(a, b)": "(a < b ? a : b)",
        **others,
    }
    source = [
        *(f"#define {name} {value}" for name, value in defines.items()),
        C_PRELUDE,
        f"typedef {real} real; typedef hal_int64 hal_index;",
        read_source("hal_cpu", "source/vector.h", *headers, "source/tile.h"),
        "void* kept = multiply_tile;",
    ]
    text = C_COMPILER.run([*compiler.command, "-S", "-o", "-", "-x", "c", "-"], "\n".join(source))
    return max(re.split(r"(?m)^\.L\w+:|^\t(?:j\w+|b\.?(?:ne|lo|hi|cc))\t", text), key=multiply_adds)


def multiply_adds(assembly):
    return len(re.findall(r"\b(vfmadd\w+|fmla|vpdp\w+|vpmaddwd|vdpbf16ps|sdot)\b", assembly))


def found(monkeypatch, program, flags):
    needed = [program, "aarch64-linux-gnu-gcc"] if "aarch64" in flags else [program]
    if not all(map(shutil.which, needed)):
        pytest.skip(f"needs {' and '.join(needed)}")
    monkeypatch.setenv("CC", program)
    monkeypatch.setenv("HAL_CFLAGS", flags)
    return Compiler.find()


@pytest.mark.parametrize(
    ("program", "flags", "most_sums"),
    [
        ("gcc", "-march=skylake-avx512", 25),
        ("gcc", "-march=znver2", 12),
        ("clang", "-march=skylake-avx512", 25),
        ("clang", "-march=znver2", 12),
        ("aarch64-linux-gnu-gcc", "-mcpu=neoverse-n1", 24),
        ("clang", "--target=aarch64-linux-gnu -mcpu=apple-m1", 24),
    ],
)
def test_the_micro_kernel_spills_no_sum(monkeypatch, program, flags, most_sums):
    compiler = found(monkeypatch, program, flags)
    cpu = SimpleNamespace(vectors=Vectors.of(compiler), level2_bytes=1 << 20)
    tilings = {Tiling.choose(cpu, np.dtype("float32"), columns) for columns in range(1, 400)}
    assert max(one.tile_rows * one.tile_vectors for one in tilings) == most_sums
    for tiling in tilings:
        loop = inner_loop(compiler, cpu.vectors, tiling)
        assert multiply_adds(loop) == tiling.tile_rows * tiling.tile_vectors, tiling
        assert not VECTOR_ON_THE_STACK.search(loop), tiling
        assert len(MOVE.findall(loop)) <= 2, tiling
        assert tiling.tile_vectors == 1 or not RELOAD.search(loop), tiling


@pytest.mark.parametrize(
    ("program", "flags", "instruction"),
    [
        ("gcc", "-march=cooperlake", "vdpbf16ps"),
        ("clang", "-march=cooperlake", "vdpbf16ps"),
        ("gcc", "-march=cascadelake", "vpdpbusd"),
        ("clang", "-march=alderlake", "vpdpbusd"),
        ("gcc", "-march=znver2", "vpmaddwd"),
        ("aarch64-linux-gnu-gcc", "-mcpu=neoverse-n1", "sdot"),
    ],
)
def test_words_take_one_instruction_for_each_sum(monkeypatch, program, flags, instruction):
    compiler, has_pairs = found(monkeypatch, program, flags), instruction == "vpmaddwd"
    vectors = Vectors.of(compiler)
    cpu = SimpleNamespace(vectors=replace(vectors, spare=vectors.spare + has_pairs), level2_bytes=1)
    tiling = Tiling.choose(cpu, np.dtype("float32"), 256)
    real, header = ("float", "bfloat16") if "bf16" in instruction else ("hal_int32", "dot")
    pairs = {"PAIRS": 1} if has_pairs else {}
    loop = inner_loop(compiler, vectors, tiling, real, [f"source/{header}.h"], **pairs)
    assert loop.count(instruction) == tiling.tile_rows * tiling.tile_vectors
    assert not VECTOR_ON_THE_STACK.search(loop)
