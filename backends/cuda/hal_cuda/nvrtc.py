"""Compiling to machine code, which needs no GPU."""

import re
from pathlib import Path

from cupy_backends.cuda.libs import nvrtc

import hal
from hal.backend import cached_build, read_source

PRELUDE = read_source("hal_cuda", "source/prelude.h")
_OLDEST_OF_CUDA_12 = 50


def obstacle(architecture: int) -> str | None:
    """Why nothing can be compiled for a compute capability such as 90, and the remedy."""
    try:
        (major, minor), known = _version(), nvrtc.getSupportedArchs()
    except hal.CompileError as error:
        return str(error)
    if architecture in known:
        return None
    if architecture > min(known):
        remedy = "Upgrade NVRTC, which compute-hal's extras [cuda12] and [cuda13] install"
    elif architecture >= _OLDEST_OF_CUDA_12:
        remedy = "Uninstall cupy-cuda13x, and install compute-hal's extra [cuda12]"
    else:
        remedy = "Use the card through OpenCL, with compute-hal's extra [opencl]"
    return (
        f"NVRTC {major}.{minor} does not compile for compute capability {architecture / 10}. "
        f"{remedy}"
    )


def build(source: str, architecture: str) -> Path:
    """A cubin for an architecture such as `sm_90`, from the cache if it is there.

    CuPy's own compile step will not do, because it flushes subnormals to zero whatever it is told.
    """
    # As on every device, products and sums fuse only where the source calls fma().
    options = (f"--gpu-architecture={architecture}", "--std=c++17", "--fmad=false", "--ftz=false")

    def compile_to(path: Path) -> None:
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, options)
            # CuPy drops the last byte, a zero of the ELF's tables, as if it ended a string.
            path.write_bytes(nvrtc.getCUBIN(program) + b"\0")
        except nvrtc.NVRTCError:
            log = nvrtc.getProgramLog(program).strip()
            if excess := re.search(r"parameter space overflowed \(.*?\)", log):
                raise hal.UnsupportedError(f"it has too many arguments: {excess[0]}") from None
            raise hal.CompileError(f"NVRTC rejected a kernel:\n{log}") from None
        finally:
            nvrtc.destroyProgram(program)

    return cached_build(f"NVRTC {_version()} cubin {options}", source, compile_to)


def _version() -> tuple[int, int]:
    try:
        major, minor = nvrtc.getVersion()
    except (OSError, RuntimeError) as error:
        raise hal.CompileError(
            f"cannot load NVRTC, which compute-hal's extras [cuda12] and [cuda13] install: {error}"
        ) from error
    return major, minor
