"""Compiling to machine code, which needs no GPU."""

from pathlib import Path

from cupy_backends.cuda.libs import nvrtc

import hal
from hal.backend import cached_build, read_source

PRELUDE = read_source("hal_cuda", "source/prelude.h")


def build(source: str, architecture: str) -> Path:
    """A cubin for an architecture such as `sm_90`, from the cache if it is there.

    CuPy's own compile step will not do, because it flushes subnormals to zero whatever it is told.
    """
    # As on every device, products and sums fuse only where the source calls fma().
    options = (f"--gpu-architecture={architecture}", "--std=c++17", "--fmad=false", "--ftz=false")
    try:
        version = nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        raise hal.CompileError(
            f"cannot load NVRTC, which compute-hal's extras [cuda12] and [cuda13] install: {error}"
        ) from error

    def compile_to(path: Path) -> None:
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            # CuPy drops the last byte, a zero of the ELF's tables, as if it ended a string.
            path.write_bytes(nvrtc.getCUBIN(program) + b"\0")
        except nvrtc.NVRTCError:
            raise hal.CompileError(
                f"NVRTC rejected a kernel:\n{nvrtc.getProgramLog(program).strip()}"
            ) from None
        finally:
            nvrtc.destroyProgram(program)

    return cached_build(f"NVRTC {version} cubin {options}", source, compile_to)
