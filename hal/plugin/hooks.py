"""The hooks. A plugin is a module in the entry-point group `hal` that implements some.

Mark each implementation with `@hal.backend.hookimpl`. None is called for a launch: hal asks once
and keeps the results.
"""

from collections.abc import Iterable
from pathlib import Path

import pluggy

from hal.core import Backend, Candidate, Device, Operator
from hal.core.extension import Extension
from hal.graph import Delegate, OnnxRule, Rewrite

hookspec = pluggy.HookspecMarker("hal")
hookimpl = pluggy.HookimplMarker("hal")


@hookspec
def hal_backends() -> Iterable[Backend] | None:
    """The backends that this plugin adds. Import no driver here: wait for `Backend.devices`."""


@hookspec
def hal_kernels(device: Device) -> Iterable[Candidate] | None:
    """Ways to run operators on `device`, which may belong to any backend."""


@hookspec
def hal_operators() -> Iterable[type[Operator] | OnnxRule] | None:
    """New operators, and rules that express ONNX nodes by operators.

    An operator runs on the `reference` device at once, and with a portable body on every device
    that can compile.
    """


@hookspec
def hal_rewrites(device: Device) -> Iterable[Rewrite | Delegate] | None:
    """Changes to the graph of each model that is compiled for `device`."""


@hookspec(firstresult=True)
def hal_load_extension(device: Device, path: Path) -> Extension | None:
    """Load a native library for `device`, or return None to leave it to another plugin."""
