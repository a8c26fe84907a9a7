"""A call's arguments, with variables in place of what may change without another trace."""

from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hal.base import ArgumentError, DType
from hal.core import Allocation, Device, Layout, Tensor, device_of
from hal.symbolic.expression import Expression, users_variable, variable
from hal.symbolic.extent import SMALLEST_VARIABLE, extent_of
from hal.symbolic.scalar import number_variable
from hal.tracer.trace import Trace


class Size(int):
    """An argument that is an extent, such as a new tensor's. One trace serves all its values."""


class _Tensor(NamedTuple):
    """A tensor whose extents, strides and offset are small numbers, or signed variables' names."""

    device: Device
    buffer: int
    dtype: DType
    shape: tuple[int | str, ...]
    order: tuple[int, ...] | None
    strides: tuple[int | str, ...]
    """Empty for a dense tensor, which has an order instead."""
    offset: int | str
    is_scalar: bool


class _Number(NamedTuple):
    position: int
    kind: type


class _Static(NamedTuple):
    kind: type
    value: Any
    """For a `Size`, a small number or a variable's name."""


class TraceSignature:
    """Equal extents are one variable, so the shapes alone decide which trace serves them."""

    def __init__(
        self,
        name: str,
        leaves: Sequence[Any],
        numeric: Container[type],
        *,
        found: Sequence[Tensor] | None = None,
    ) -> None:
        """`found` is for a user's function: the tensors of its surroundings, with fixed layouts."""
        self.extents: dict[Expression, int] = {}
        self.tensors: list[tuple[int, Tensor]] = []
        """The call's tensors, each after the position of its buffer."""
        self.numbers: list[Any] = []
        self._name, self._names = name, dict[Hashable, str]()
        self._variable = variable if found is None else users_variable
        self._buffers: dict[Allocation, int] = {}
        self._leaves = tuple(self._described(leaf, numeric) for leaf in leaves)
        self._found = [(self._buffer_of(x), x) for x in found or ()]
        self.key = (self._leaves, *((buffer, x.placement) for buffer, x in self._found))
        self.buffers = list(self._buffers)

    @property
    def variables(self) -> dict[Expression, Any]:
        """The extents' values, and then the numbers'."""
        numbers = {number_variable(k, float).source: x for k, x in enumerate(self.numbers)}
        return {**self.extents, **numbers}

    def arguments(self, trace: Trace, *, is_exact: bool = False) -> list[Any]:
        """The symbolic arguments. `is_exact` gives real numbers, and fixes the trace to those."""
        memories = [trace.callers_memory() for _ in self.buffers]
        trace.found = {x.allocation: memories[buffer] for buffer, x in self._found}

        def extent(token: int | str) -> int:
            if isinstance(token, int):
                return token
            size = extent_of(self._variable(token[1:]))
            return (int(size) if is_exact else size) * (-1 if token[0] == "-" else 1)

        def symbolic(one: _Tensor | _Number | _Static) -> Any:
            if isinstance(one, _Tensor):
                x = trace.tensor(memories[one.buffer], _layout(one, extent), one.device)
                x._is_scalar = one.is_scalar
                return x
            if isinstance(one, _Number):
                return number_variable(*one).plain() if is_exact else number_variable(*one)
            return extent(one.value) if one.kind is Size else one.value

        return list(map(symbolic, self._leaves))

    def _described(self, leaf: Any, numeric: Container[type]) -> _Tensor | _Number | _Static:
        if isinstance(leaf, Tensor):
            return self._tensor(leaf)
        if type(leaf) in numeric:
            self.numbers.append(leaf)
            return _Number(len(self.numbers) - 1, type(leaf))
        check_argument(self._name, leaf)
        if not isinstance(leaf, Hashable):
            raise ArgumentError(
                f"{self._name} takes tensors and numbers, and options that are hashable, "
                f"which a {type(leaf).__name__} is not"
            )
        return _Static(type(leaf), self._token(int(leaf)) if type(leaf) is Size else leaf)

    def _buffer_of(self, x: Tensor) -> int:
        buffer = self._buffers.setdefault(x.allocation, len(self._buffers))
        self.tensors.append((buffer, x))
        return buffer

    def _tensor(self, x: Tensor) -> _Tensor:
        buffer, layout, shape = self._buffer_of(x), x.layout, tuple(map(self._token, x.shape))
        is_dense = layout.is_dense and min(layout.element_strides, default=0) >= 0
        strides = () if is_dense else tuple(map(self._token, layout.element_strides))
        offset = self._token(x.offset // x.dtype.itemsize, len(self.tensors))
        order = layout.order if is_dense else None
        return _Tensor(x.device, buffer, x.dtype, shape, order, strides, offset, x._is_scalar)

    def _token(self, value: int, group: int = 0) -> int | str:
        if abs(value) < SMALLEST_VARIABLE:
            return value
        name = self._names.setdefault((group, abs(value)), f"n{len(self._names)}")
        self.extents[self._variable(name)] = abs(value)
        return f"{'-' if value < 0 else '+'}{name}"


def check_argument(name: str, leaf: object) -> None:
    """Raise for an array of another library."""
    if hasattr(type(leaf), "__dlpack__"):
        device_of(name, leaf)


def _layout(x: _Tensor, extent: Callable[[int | str], int]) -> Layout:
    shape, offset = tuple(map(extent, x.shape)), extent(x.offset)
    if x.order is None:
        return Layout(shape, np.dtype(x.dtype), tuple(map(extent, x.strides)), offset)
    return replace(Layout.dense(shape, x.dtype, x.order), offset=offset)
