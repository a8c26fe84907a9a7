"""What tensors and kernels tell `hal.jit` while it traces a function, in place of running."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from hal.base import StateError

if TYPE_CHECKING:
    from hal.base.dtypes import Array
    from hal.core.device import Device
    from hal.core.layout import Layout
    from hal.core.operator import Operator
    from hal.core.tensor import Tensor


class UnrepeatableError(BaseException):
    """A trace has met something that only the plain function can do. No user's code catches it."""


class Recorder(Protocol):
    device: Device | None

    def empty(self, device: Device, layout: Layout) -> Tensor: ...

    def constant(self, device: Device, array: Array) -> Tensor: ...

    def apply(self, operator: Operator, *operands: Any, out: Tensor | None = None) -> Tensor: ...

    def compose(self, function: Callable[..., Any], *operands: Tensor) -> Tensor:
        """The result of a composition in the notation of `ops/algebra.py`, in memory of its own."""

    def assign(self, view: Tensor, value: Any) -> None: ...

    def refuse_if(self, flag: Tensor, message: str) -> None: ...

    def launch(self, kernel: Any, window: Any, arguments: Mapping[str, Any]) -> None: ...

    def evaluate(self, model: Any, constants: Any, feeds: Mapping[str, Any]) -> dict[str, Tensor]:
        """Add an ONNX model's steps. `constants` holds the model's weights on the device."""


TRACE: ContextVar[Recorder | None] = ContextVar("trace", default=None)
current_trace = TRACE.get


def refuse_in_trace(what: str, remedy: str) -> None:
    if current_trace():
        raise StateError(f"{what} while hal.jit traces a function; {remedy}")
