"""How an ONNX node becomes operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from hal.core.dtypes import Array
from hal.core.errors import DTypeError, ModelError, UnsupportedError
from hal.core.operator import Operator
from hal.core.symbol import Symbol


class Tracer(Protocol):
    """The graph that a rule adds to."""

    def apply(self, operator: Operator, *inputs: Symbol) -> tuple[Symbol, ...]:
        """The operator's outputs. They are constants if all inputs are."""

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        """A view if the layout allows one, otherwise a copy."""


@dataclass(frozen=True)
class OnnxNode:
    """A node whose inputs have known shapes. Its attributes agree with the ONNX schema."""

    opset: int
    attributes: Mapping[str, Any]
    """Strings are decoded, and lists are tuples."""
    inputs: tuple[Symbol | None, ...]
    """None stands for an omitted optional input."""
    graph: Tracer

    def input(self, position: int) -> Symbol:
        if (symbol := self.optional(position)) is None:
            raise ModelError(f"input {position} is missing")
        return symbol

    def optional(self, position: int) -> Symbol | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def given(self) -> list[Symbol]:
        """The inputs that are not omitted."""
        return [symbol for symbol in self.inputs if symbol is not None]

    def known(self, position: int) -> Array:
        """The value of an input that must follow from the weights and the input shapes."""
        if (value := self.input(position).value) is None:
            raise UnsupportedError(f"input {position} must be constant, or computed from shapes")
        return value

    def integers(self, attribute: str, position: int) -> tuple[int, ...] | None:
        """A list that old opsets give as an attribute and new ones as an input, if given at all."""
        if self.optional(position) is None:
            return self.attributes.get(attribute)
        if (value := self.known(position)).dtype.kind != "i":
            raise DTypeError(f"{attribute} must be integers, not {value.dtype}")
        return tuple(value.ravel().tolist())

    def apply(self, operator: Operator, *inputs: Symbol) -> Symbol:
        """Add an operator that has one output."""
        (output,) = self.graph.apply(operator, *inputs)
        return output


Lowering: TypeAlias = Callable[[OnnxNode], Symbol | tuple[Symbol, ...]]


@dataclass(frozen=True)
class OnnxRule:
    """Gives the outputs of an ONNX operator type in terms of operators and views."""

    op_type: str
    lower: Lowering
    domain: str = ""


def onnx_rule(op_type: str, *, domain: str = "") -> Callable[[Lowering], OnnxRule]:
    """Decorate a function from a node to its outputs."""
    return lambda lower: OnnxRule(op_type, lower, domain)
