"""The tuned kernels that are portable bodies, each in a file of source/."""

from typing import Any

from hal.core import Body
from hal.kernels.text import read_source


def tuned_body(name: str, *inputs: str, index: tuple[str, ...] = (), **parts: Any) -> Body:
    source = read_source("hal.tuned", f"source/{name}.c")
    return Body(source=source, inputs=inputs, index=index, **parts)
