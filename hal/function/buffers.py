"""Fields in a caller's buffers: little-endian, in C order, with nothing between them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hal.base import ArgumentError, Array, DType, DTypeError, ShapeError
from hal.core import Layout

Buffers: TypeAlias = Any
"""One object with the buffer protocol for all fields, or a list or dict with one for each."""


class _Part(NamedTuple):
    buffer: Any
    layouts: Mapping[str, Layout]
    described: str


def read_fields(buffers: Buffers, layouts: Mapping[str, Layout]) -> dict[str, Array]:
    """Copies, so that the caller is free to reuse, resize or unmap its buffers."""
    views = _views(_parts(buffers, layouts, "input"), writable=False)
    return {name: view.astype(layouts[name].dtype) for name, view in views.items()}


def writable_fields(buffers: Buffers, layouts: Mapping[str, Layout]) -> dict[str, Array]:
    return _views(_parts(buffers, layouts, "output"), writable=True)


def _parts(buffers: Buffers, layouts: Mapping[str, Layout], role: str) -> list[_Part]:
    if isinstance(buffers, Mapping):
        if buffers.keys() != layouts.keys():
            raise ArgumentError(f"the {role}s are {list(layouts)}, not {list(buffers)}")
        buffers = [buffers[name] for name in layouts]
    if not isinstance(buffers, list | tuple):
        return [_Part(buffers, layouts, f"the buffer for all {role}s")]
    if len(buffers) != len(layouts):
        raise ArgumentError(f"{len(buffers)} buffers were given for the {role}s {list(layouts)}")
    return [
        _Part(buffer, {name: layout}, f'the buffer for the {role} "{name}"')
        for buffer, (name, layout) in zip(buffers, layouts.items(), strict=True)
    ]


def _views(parts: list[_Part], *, writable: bool) -> dict[str, Array]:
    # Checks come first, as a view that a traceback kept would stop its buffer from being closed.
    for part in parts:
        _check(part, writable=writable)
    views = {}
    for buffer, layouts, _ in parts:
        rest = np.asarray(memoryview(buffer)).reshape(-1).view(np.uint8)
        for name, layout in layouts.items():
            views[name] = rest[: layout.nbytes].view(_stored(layout)).reshape(layout.shape)
            rest = rest[layout.nbytes :]
    return views


def _check(part: _Part, *, writable: bool) -> None:
    buffer, layouts, described = part
    try:
        with memoryview(buffer) as view:
            dtype, nbytes = np.asarray(view).dtype, view.nbytes
            is_contiguous, is_read_only = view.c_contiguous, view.readonly
    except (TypeError, ValueError):
        raise ArgumentError(
            f"{described} must be bytes, a bytearray or the like, not {type(buffer).__name__}"
        ) from None
    if not is_contiguous:
        raise ArgumentError(f"{described} is not contiguous in C order")
    for name, layout in layouts.items():
        if dtype.itemsize > 1 and dtype != _stored(layout):
            raise DTypeError(f'{described} holds {dtype}, but "{name}" is {layout.dtype}')
    if nbytes != (expected := sum(layout.nbytes for layout in layouts.values())):
        fields = ", ".join(f"{one.dtype} {one.shape}" for one in layouts.values()) or "nothing"
        raise ShapeError(f"{described} has {nbytes} bytes; expected {expected}, for {fields}")
    if writable and is_read_only:
        raise ArgumentError(f"{described} is read-only; use a bytearray")


def _stored(layout: Layout) -> DType:
    return layout.dtype.newbyteorder("<")
