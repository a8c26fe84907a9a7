"""Finding and running the system's compilers."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hal.base import CompileError, ConfigError
from hal.kernels.cache import lend_cache


@dataclass(frozen=True)
class Tool:
    title: str
    variable: str
    """The environment variable that names the program, and may add flags."""
    names: tuple[str, ...]
    """The programs to look for on the path, in this order, if the variable is not set."""
    source: str
    """Where to get one."""
    zig_command: str | None = None
    """What the `ziglang` package does in its place, where the system has none."""

    @property
    def remedy(self) -> str:
        return f"Install one ({self.source}), or set {self.variable} to its path"

    def find(self) -> list[str]:
        """The start of a command."""
        chosen = environment_words(self.variable)
        names = chosen[:1] or self.names
        if not (program := next(filter(None, map(shutil.which, names)), None)):
            if not chosen and (bundled := self.bundled()):
                return bundled
            raise CompileError(f"no {self.title} was found as {' or '.join(names)}. {self.remedy}")
        return [program, *chosen[1:]]

    def bundled(self) -> list[str] | None:
        package = importlib.util.find_spec("ziglang")
        zig = package and package.origin and shutil.which("zig", path=Path(package.origin).parent)
        return [zig, self.zig_command] if zig and self.zig_command else None

    def run(self, command: Sequence[str], text: str = "") -> str:
        """What a command prints when it is given `text`."""
        if Path(command[0]).stem == "zig":
            lend_cache("ZIG_GLOBAL_CACHE_DIR")
        try:
            done = subprocess.run(
                command,
                input=text,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise CompileError(f"cannot run the {self.title} {command[0]}: {error}") from error
        if done.returncode:
            raise CompileError(
                f"the {self.title} {command[0]} failed with status {done.returncode}:\n"
                f"{done.stderr.strip()}"
            )
        return done.stdout


C_COMPILER = Tool(
    "C compiler",
    "CC",
    ("cc", "gcc", "clang"),
    "`pip install 'compute-hal[compiler]'`, `apt install gcc`, `xcode-select --install`",
    "cc",
)


def environment_words(variable: str) -> list[str]:
    """A variable's value, split as a shell would."""
    text = os.environ.get(variable, "")
    try:
        return shlex.split(text.replace("\\", "\\\\") if sys.platform == "win32" else text)
    except ValueError as error:
        raise ConfigError(f"cannot split {variable} into words: {error}") from None
