"""Fields in a caller's buffers: little-endian, in C order, with nothing between them."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import ArgumentError, DTypeError, ShapeError
from hal.core.layout import Layout

Buffers: TypeAlias = Any
"""One object with the buffer protocol for all fields, or a list or dict with one for each."""


def read_fields(buffers: Buffers, layouts: Mapping[str, Layout]) -> dict[str, Array]:
    """Copies, so that the caller is free to reuse, resize or unmap its buffers."""
    views = _views(buffers, layouts, "input")
    return {name: view.astype(layouts[name].dtype) for name, view in views.items()}


def writable_fields(buffers: Buffers, layouts: Mapping[str, Layout]) -> dict[str, Array]:
    views = _views(buffers, layouts, "output")
    for name, view in views.items():
        if not view.flags.writeable:
            raise ArgumentError(f'the buffer for the output "{name}" is read-only; use a bytearray')
    return views


def _views(buffers: Buffers, layouts: Mapping[str, Layout], role: str) -> dict[str, Array]:
    if isinstance(buffers, Mapping):
        if buffers.keys() != layouts.keys():
            raise ArgumentError(f"the {role}s are {list(layouts)}, not {list(buffers)}")
        buffers = [buffers[name] for name in layouts]
    if not isinstance(buffers, list | tuple):
        return _cut(buffers, layouts, f"the buffer for all {role}s")
    if len(buffers) != len(layouts):
        raise ArgumentError(f"{len(buffers)} buffers were given for the {role}s {list(layouts)}")
    return {
        name: _cut(buffer, {name: layout}, f'the buffer for the {role} "{name}"')[name]
        for buffer, (name, layout) in zip(buffers, layouts.items(), strict=True)
    }


def _cut(buffer: Any, layouts: Mapping[str, Layout], described: str) -> dict[str, Array]:
    try:
        whole = np.asarray(memoryview(buffer))
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{described} must be bytes, a bytearray or the like, not {type(buffer).__name__}"
        ) from None
    if not whole.flags.c_contiguous:
        raise ArgumentError(f"{described} is not contiguous in C order")
    dtypes = {name: layout.dtype.newbyteorder("<") for name, layout in layouts.items()}
    for name, dtype in dtypes.items():
        if whole.itemsize > 1 and whole.dtype != dtype:
            raise DTypeError(f'{described} holds {whole.dtype}, but "{name}" is {dtype}')
    if whole.nbytes != (expected := sum(layout.nbytes for layout in layouts.values())):
        parts = ", ".join(f"{one.dtype} {one.shape}" for one in layouts.values()) or "nothing"
        raise ShapeError(f"{described} has {whole.nbytes} bytes; expected {expected}, for {parts}")
    views, rest = {}, whole.reshape(-1).view(np.uint8)
    for name, layout in layouts.items():
        views[name] = rest[: layout.nbytes].view(dtypes[name]).reshape(layout.shape)
        rest = rest[layout.nbytes :]
    return views
