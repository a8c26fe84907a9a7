"""Python's operators on tensors. Each calls a function of `hal.array`, a higher layer."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from hal.core.errors import HalError
from hal.core.scalar import is_number
from hal.core.trace import current_trace

if TYPE_CHECKING:
    from hal.core.layout import Index
    from hal.core.tensor import Tensor


class _Functions(dict[str, Callable[..., Any]]):
    def __missing__(self, name: str) -> Callable[..., Any]:
        importlib.import_module("hal.array")  # That fills it.
        return dict(self)[name]


FUNCTIONS = _Functions()

Axes: TypeAlias = int | Sequence[int] | None
_Binary: TypeAlias = Callable[[Any, Any], "Tensor"]


def _binary(name: str) -> tuple[_Binary, _Binary, _Binary]:
    """The plain method, the reflected one and the one in place. An array is left to NumPy."""

    def plain(self: Any, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else FUNCTIONS[name](self, other)

    def reflected(self: Any, other: Any) -> Any:
        return FUNCTIONS[name](other, self)

    def in_place(self: Any, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        FUNCTIONS["update"](self, name, other)
        return self

    return plain, reflected, in_place


def _unary(name: str) -> Callable[[Any], Tensor]:
    def method(self: Any) -> Any:
        return FUNCTIONS[name](self)

    return method


def _reduction(name: str) -> Callable[..., Tensor]:
    def reduce(self: Any, axis: Axes = None, **options: Any) -> Any:
        if "out" in options:  # np.sum(tensor) and its kin come here, and give arrays.
            return getattr(self.numpy(), name)(axis, **options)
        return FUNCTIONS[name](self, axis=axis, **options)

    return reduce


def _equality(name: str, if_same: bool) -> Callable[[Any, Any], Any]:
    """`x in tensors` and `tensors.index(x)` go by identity, so they ask this for a truth value."""

    def compare(self: Any, other: Any) -> Any:
        if not (isinstance(other, Arithmetic) or is_number(other)):
            return NotImplemented
        truth = (self is other) == if_same
        try:
            result = FUNCTIONS[name](self, other)
        except HalError as error:
            if current_trace():
                raise
            return _Incomparable(error, truth)
        if result.ndim and not current_trace():
            result._truth = truth
        return result

    return compare


class _Incomparable:
    """What `==` gives in place of an error, which any use but as a truth value then raises."""

    def __init__(self, error: HalError, truth: bool) -> None:
        self._error, self._truth = error, truth

    def __bool__(self) -> bool:
        return self._truth

    def __getattr__(self, name: str) -> NoReturn:
        raise self._error

    def __invert__(self) -> NoReturn:
        raise self._error

    def __repr__(self) -> str:
        return f"<No comparison: {self._error}>"


class Arithmetic:
    __array_priority__ = -1  # Above a NumPy scalar's, and below an array's.

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __pow__, __rpow__, __ipow__ = _binary("pow")
    __matmul__, __rmatmul__, __imatmul__ = _binary("matmul")
    __and__, __rand__, __iand__ = _binary("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _binary("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _binary("bitwise_right_shift")
    __lt__, __le__ = _binary("less")[0], _binary("less_equal")[0]
    __gt__, __ge__ = _binary("greater")[0], _binary("greater_equal")[0]
    __eq__, __ne__ = _equality("equal", True), _equality("not_equal", False)
    __hash__ = object.__hash__
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")

    def __setitem__(self, index: Index, value: Any) -> None:
        """Write a tensor, an array or a number, which is broadcast, to the view `self[index]`."""
        FUNCTIONS["assign"](self[index], value)  # type: ignore[index]

    def astype(self, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
        converted: Tensor = FUNCTIONS["astype"](self, dtype, copy=copy)
        return converted

    sum, prod, mean = _reduction("sum"), _reduction("prod"), _reduction("mean")
    var, std, max, min = _reduction("var"), _reduction("std"), _reduction("max"), _reduction("min")
    any, all = _reduction("any"), _reduction("all")
    argmax, argmin = _reduction("argmax"), _reduction("argmin")
