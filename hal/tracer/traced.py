"""The tensors that a function gets while it is traced. They have layouts, and no values."""

from dataclasses import dataclass
from typing import NoReturn, Self

from hal.base import StateError
from hal.core import Device, Layout
from hal.core.tensor import UNKNOWN_VALUES, Tensor
from hal.core.trace import refuse_in_trace
from hal.graph import Storage, Symbol


@dataclass(eq=False)
class Memory:
    """What a tensor and its views share. Each write gives it another storage."""

    owner: object
    """The trace that this memory belongs to."""
    storage: Storage
    has_values: bool = True
    is_callers: bool = False
    is_read: bool = False
    """Whether the function reads what the memory held before the call."""
    is_written: bool = False
    shared: Symbol | None = None
    """All of the storage, while that is a folded constant or an equal tensor's result."""


class Traced(Tensor):
    _origin = 0
    is_frozen = False

    def __init__(self, memory: Memory, layout: Layout, device: Device) -> None:
        self.memory, self.layout, self.device = memory, layout, device

    @property
    def symbol(self) -> Symbol:
        return Symbol(self.memory.storage, self.layout)

    def with_layout(self, layout: Layout) -> Self:
        return type(self)(self.memory, layout, self.device)

    @property
    def allocation(self) -> NoReturn:  # type: ignore[override]
        refuse_in_trace(*UNKNOWN_VALUES)
        raise StateError("this tensor has escaped from a function under hal.jit; return it instead")

    @property
    def outline(self) -> str:
        return f"<Tensor {self.dtype} of rank {self.ndim}, traced by hal.jit>"

    def _is_blank(self) -> bool:
        return not self.memory.has_values

    def _has_values(self) -> bool:
        return False
