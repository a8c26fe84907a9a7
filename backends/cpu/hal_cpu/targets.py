"""The kinds of processor that a model can be compiled for ahead of time."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import hal
from hal.backend import C_COMPILER, read_source
from hal_cpu.compiler import Compiler
from hal_cpu.libraries import build_pool, pool_source, program_source


class _Level(NamedTuple):
    machine: str
    macro: str
    """What a compiler defines if it may use these instructions."""
    flags: tuple[str, ...]
    zig_flags: tuple[str, ...] = ()
    """If they differ."""


_AVX512 = ("-march=haswell", *(f"-mavx512{x}" for x in ("f", "cd", "bw", "dq", "vl")))
_WIDE = (*_AVX512, "-mprefer-vector-width=512")
_LEVELS = {  # The best come first.
    "avx512-bf16": _Level("x86_64", "__AVX512BF16__", (*_WIDE, "-mavx512vnni", "-mavx512bf16")),
    "avx512-vnni": _Level("x86_64", "__AVX512VNNI__", (*_WIDE, "-mavx512vnni")),
    "avx512": _Level("x86_64", "__AVX512BW__", _WIDE),
    "avx2-vnni": _Level("x86_64", "__AVXVNNI__", ("-march=haswell", "-mavxvnni")),
    "avx2": _Level("x86_64", "__AVX2__", ("-march=haswell",)),
    "x86-64": _Level("x86_64", "__x86_64__", ("-march=nehalem",)),
    "aarch64-dotprod": _Level(
        "aarch64",
        "__ARM_FEATURE_DOTPROD",
        ("-march=armv8.2-a+dotprod",),
        ("-mcpu=generic+v8_2a+dotprod",),
    ),
    "aarch64": _Level("aarch64", "__aarch64__", ()),
}
_SYSTEMS = {"linux": "linux", "windows": "win32"}


class CpuTarget:
    def __init__(
        self, name: str, host: Compiler, device_for: Callable[[Compiler], hal.Device]
    ) -> None:
        system, level = _parsed(name)
        self.name, self.system, self.machine = name, system, _LEVELS[level].machine
        program = _program(host, system, self.machine)
        self._plain = Compiler.aimed(program, ())
        flags = _LEVELS[level].flags
        if Path(program[0]).stem == "zig":
            flags = _LEVELS[level].zig_flags or flags
        self._compiler = Compiler.aimed(program, flags)
        self.device = device_for(self._compiler)

    def compile(self, source: str, entry: str, name: str) -> bytes:
        return self._compiler.build(program_source(source, entry, name), ["-c"]).read_bytes()

    def link(self, objects: Sequence[bytes], caller: Path | None, library: Path) -> None:
        macros = [one.macro for one in _LEVELS.values()] + ["__AVX512F__"]
        needs = [f"#define NEEDS{one}" for one in macros if self._compiler.defines(one)]
        parts = [*needs, read_source("hal_cpu", "source/supported.c")]
        flags = ["-Wl,-Bsymbolic", "-Wl,-z,nodelete"] if self.system == "linux" else []
        if caller:
            parts = [pool_source(), *parts, caller.read_text()]
            flags += ["-fvisibility=hidden", f"-I{caller.parent}"]
        with tempfile.TemporaryDirectory(prefix="hal-") as scratch:
            files = {"main.c": "\n".join(parts).encode()}
            files |= {f"{number}.o": one for number, one in enumerate(objects)}
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
            paths = [str(Path(scratch, name)) for name in files]
            self._plain.link([*flags, *paths], built := Path(scratch, library.name))
            shutil.copy(built, library)

    def pool(self) -> Path:
        return build_pool(self._plain)


def own_name(host: Compiler, prefers_bfloat16: bool) -> str:
    for name, level in _LEVELS.items():
        if host.defines(level.macro) and (prefers_bfloat16 or "bf16" not in name):
            return name
    raise hal.UnsupportedError(f"this processor is none of the targets: {', '.join(_LEVELS)}")


def best_first(names: Sequence[str]) -> list[str]:
    return sorted(dict.fromkeys(names), key=lambda name: list(_LEVELS).index(_parsed(name)[1]))


def _parsed(name: str) -> tuple[str, str]:
    prefix, _, rest = name.partition("-")
    system, level = (_SYSTEMS[prefix], rest) if prefix in _SYSTEMS else (sys.platform, name)
    if level not in _LEVELS:
        raise hal.ArgumentError(
            f"there is no target {name!r}. There are {', '.join(_LEVELS)}, which may follow "
            f"{' or '.join(f'{one}-' for one in _SYSTEMS)}"
        )
    return system, level


def _program(host: Compiler, system: str, machine: str) -> list[str]:
    """The usual compiler, or for another machine GCC's cross compiler or Zig."""
    own = C_COMPILER.find()
    is_own = system == sys.platform and host.defines(f"__{machine}__")
    if is_own and Path(own[0]).stem != "zig":
        return own
    if not is_own and system == "linux" and (gcc := shutil.which(f"{machine}-linux-gnu-gcc")):
        return [gcc]
    if not (zig := own if Path(own[0]).stem == "zig" else C_COMPILER.bundled()):
        raise hal.CompileError(
            f"no C compiler for {machine} on {system} was found. "
            f"Install one with: pip install 'compute-hal[compiler]'"
        )
    # An old glibc's symbols are in every later one.
    rest = {"linux": "linux-gnu.2.28", "win32": "windows-gnu", "darwin": "macos"}[system]
    return [*zig, f"--target={machine}-{rest}"]
