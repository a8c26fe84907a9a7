"""Kernel source that is shipped in a package."""

import functools
from importlib import resources


@functools.cache
def read_source(package: str, *names: str) -> str:
    """The files of a package, joined. A compiler's messages give each file's name and line."""
    root = resources.files(package)
    return "\n".join(
        f'#line 1 "{name}"\n' + root.joinpath(name).read_text(encoding="utf-8") for name in names
    )


C_PRELUDE = read_source("hal.kernels", "source/c_prelude.h")
"""The prelude for a device that compiles plain C on the host."""
