"""The system's C compiler, aimed at this processor."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import hal
from hal.backend import cached_build

_FLAGS = (
    "-std=gnu11",
    "-O3",
    "-fPIC",
    "-fwrapv",
    # No flag may change a result, or a window's split would show in its bits. So multiplications
    # and additions fuse only where the source asks, and there is no -ffast-math.
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-Werror=implicit-function-declaration",
)
_GCC_FLAGS = (
    # For AMD processors, GCC would otherwise unfuse the sums of some tile shapes and not others.
    "--param=avoid-fma-max-bits=0",
    # A body vectorises only if the tests that its last axis cannot change leave its loop.
    "--param=max-unswitch-insns=400",
)
_REMEDY = (
    "Install GCC or Clang (`apt install gcc`, `dnf install gcc`, `xcode-select --install`), "
    "or set CC to a compiler's path"
)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    macros: str
    """All that it predefines, which tells its version and the processor's features."""

    @classmethod
    def find(cls) -> Compiler:
        """`CC`, or else the first usual name on the path. `HAL_CFLAGS` follows our own flags."""
        chosen = _words("CC")
        names = chosen[:1] or ["cc", "gcc", "clang"]
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            raise hal.CompileError(f"no C compiler was found as {' or '.join(names)}. {_REMEDY}")
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        target = ["-march=native", "-mprefer-vector-width=512"] if is_x86 else ["-mcpu=native"]
        command = (program, *chosen[1:], *_FLAGS, *target, *_words("HAL_CFLAGS"))
        macros = _run([*command, "-dM", "-E", "-x", "c", "-"], "")
        if "__GNUC__" not in macros:
            raise hal.CompileError(f"{program} is not a C compiler like GCC. {_REMEDY}")
        if "__clang__" not in macros:
            command += _GCC_FLAGS
        return cls(command, "\n".join(sorted(macros.splitlines())))

    def defines(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros

    def build(self, source: str) -> Path:
        """A shared library, from the cache if it is there."""

        def compile_to(path: Path) -> None:
            link = ["-shared", "-pthread", "-o", str(path), "-lm"]
            _run([*self.command, "-x", "c", "-", *link], source)

        return cached_build(f"{self.command}\n{self.macros}", source, compile_to)


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise hal.ConfigError(f"cannot split {variable} into words: {error}") from None


def _run(command: list[str], source: str) -> str:
    try:
        done = subprocess.run(
            command,
            input=source,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise hal.CompileError(f"cannot run the C compiler {command[0]}: {error}") from error
    if done.returncode:
        raise hal.CompileError(
            f"the C compiler {command[0]} failed with status {done.returncode}:\n"
            f"{done.stderr.strip()}"
        )
    return done.stdout
