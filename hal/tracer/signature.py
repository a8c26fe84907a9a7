"""A call's arguments, with variables in place of what may change without another trace."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hal.core.device import Device
from hal.core.dtypes import DType
from hal.core.errors import ArgumentError
from hal.core.expression import Expression, Sizes, variable
from hal.core.extent import SMALLEST_VARIABLE, extent_of
from hal.core.layout import Layout
from hal.core.pool import Allocation
from hal.core.scalar import number_variable
from hal.core.tensor import Tensor
from hal.tracer.trace import Trace


class _Tensor(NamedTuple):
    """Each extent, stride and offset is a small number, or a variable's name after its sign."""

    device: Device
    buffer: int
    dtype: DType
    shape: tuple[int | str, ...]
    order: tuple[int, ...] | None
    strides: tuple[int | str, ...]
    """Only if it has no order, which a dense one does."""
    offset: int | str


class _Number(NamedTuple):
    position: int
    kind: type


class _Static(NamedTuple):
    kind: type
    value: Any


class Signature:
    """Equal extents are one variable, so the shapes alone decide which trace serves them."""

    def __init__(self, name: str, leaves: Sequence[Any], numeric: Container[type]) -> None:
        self.extents: dict[Expression, int] = {}
        self.buffers: list[Allocation] = []
        self.tensors: list[tuple[int, Tensor]] = []
        """Each with the position of its buffer."""
        self.numbers: list[Any] = []
        self._name, self._names = name, dict[Hashable, str]()
        self.key = tuple(self._described(leaf, numeric) for leaf in leaves)

    @property
    def sizes(self) -> Sizes:
        numbers = {number_variable(k, float).source: x for k, x in enumerate(self.numbers)}
        return Sizes({**self.extents, **numbers})

    def arguments(self, trace: Trace) -> list[Any]:
        memories = [trace.callers_memory() for _ in self.buffers]

        def symbolic(one: _Tensor | _Number | _Static) -> Any:
            if isinstance(one, _Tensor):
                return trace.tensor(memories[one.buffer], _layout(one), one.device)
            return number_variable(*one) if isinstance(one, _Number) else one.value

        return list(map(symbolic, self.key))

    def _described(self, leaf: Any, numeric: Container[type]) -> _Tensor | _Number | _Static:
        if isinstance(leaf, Tensor):
            return self._tensor(leaf)
        if type(leaf) in numeric:
            self.numbers.append(leaf)
            return _Number(len(self.numbers) - 1, type(leaf))
        if hasattr(leaf, "__dlpack__"):
            raise ArgumentError(
                f"{self._name} takes tensors, not {type(leaf).__name__}; "
                f"make one with device.tensor(array)"
            )
        if not isinstance(leaf, Hashable):
            raise ArgumentError(
                f"{self._name} is traced for each value of an argument that is no tensor or float, "
                f"so that must be hashable, and a {type(leaf).__name__} is not"
            )
        return _Static(type(leaf), leaf)

    def _tensor(self, x: Tensor) -> _Tensor:
        if x.allocation not in self.buffers:
            self.buffers.append(x.allocation)
        self.tensors.append((buffer := self.buffers.index(x.allocation), x))
        layout, shape = x.layout, tuple(map(self._token, x.shape))
        is_dense = layout.is_dense and min(layout.element_strides, default=0) >= 0
        strides = () if is_dense else tuple(map(self._token, layout.element_strides))
        offset = self._token(x.offset // x.dtype.itemsize, len(self.tensors))
        order = layout.order if is_dense else None
        return _Tensor(x.device, buffer, x.dtype, shape, order, strides, offset)

    def _token(self, value: int, group: int = 0) -> int | str:
        if abs(value) < SMALLEST_VARIABLE:
            return value
        name = self._names.setdefault((group, abs(value)), f"n{len(self._names)}")
        self.extents[variable(name)] = abs(value)
        return f"{'-' if value < 0 else '+'}{name}"


def _layout(x: _Tensor) -> Layout:
    def extent(token: int | str) -> int:
        if isinstance(token, int):
            return token
        return extent_of(variable(token[1:])) * (-1 if token[0] == "-" else 1)

    shape, offset = tuple(map(extent, x.shape)), extent(x.offset)
    if x.order is None:
        return Layout(shape, np.dtype(x.dtype), tuple(map(extent, x.strides)), offset)
    return replace(Layout.dense(shape, x.dtype, x.order), offset=offset)
