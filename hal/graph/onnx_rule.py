"""How an ONNX node becomes operators."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from hal.base import Array, DType, DTypeError, ModelError, UnsupportedError, as_dtype
from hal.core import Operator
from hal.graph.symbol import Symbol, integers_in

_LONGEST_LIST = 1024  # Unless it has a value for each output.

NARROW_INTEGERS = {21: 4, 22: 4, 25: 2, 26: 2}
"""The bits of each element type that has fewer than 8: UINT4, INT4, UINT2 and INT2."""


class Tracer(Protocol):
    """The graph that a rule adds to."""

    def apply(self, operator: Operator, *inputs: Symbol) -> tuple[Symbol, ...]:
        """The operator's outputs. They are constants if all inputs are, and the work is small."""

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        """A view if the layout allows one, otherwise a copy."""

    def unreshaped(self, x: Symbol) -> Symbol:
        """What `reshape` copied to make `x`, or else `x`."""

    def value(self, x: Symbol) -> Array:
        """A tensor's elements. Other values will get another plan."""

    def on_host(self, x: Symbol) -> Symbol:
        """The same tensor, known before a run. Its integers may be symbolic, and share a plan."""

    def check(self, x: Symbol, verify: Callable[[Array], None]) -> None:
        """Show `verify` the elements of `x`: now if they are constant, or else after each run."""

    def reserve(self, elements: int) -> None:
        """Raise unless the rule may make arrays of so many elements, which a file may choose."""


@dataclass(frozen=True)
class OnnxNode:
    """A node whose inputs have known shapes. Its attributes agree with any ONNX schema."""

    opset: int
    attributes: Mapping[str, Any]
    """Strings are decoded, and lists are tuples."""
    inputs: tuple[Symbol | None, ...]
    """None stands for an omitted optional input."""
    graph: Tracer
    output_count: int = 1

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

    @property
    def every(self) -> list[Symbol]:
        """The inputs, of which none may be omitted."""
        return [self.input(position) for position in range(len(self.inputs))]

    def known(self, position: int) -> Array:
        """The value of an input that decides a shape. See `Tracer.value`."""
        return self.graph.value(self.input(position))

    def integers(self, attribute: str, position: int) -> tuple[int, ...] | None:
        """A list that old opsets give as an attribute and new ones as an input, if given at all."""
        given, stated = self.optional(position), self.attributes.get(attribute)
        count = len(stated or ()) if given is None else given.size
        if count > max(_LONGEST_LIST, self.output_count):
            raise UnsupportedError(
                f"{attribute} has {count:,} values; the limit is {_LONGEST_LIST}"
            )
        if given is None:
            return stated
        if given.dtype.kind != "i":
            raise DTypeError(f"{attribute} must be integers, not {given.dtype}")
        known = integers_in(self.graph.on_host(given))
        return tuple(self.known(position).ravel().tolist()) if known is None else known

    def choice(self, attribute: str, default: str, *others: str) -> str:
        """An attribute that must be one of these words."""
        if (word := self.attributes.get(attribute) or default) not in (default, *others):
            raise ModelError(f"{attribute} is {word!r}, but must be one of {[default, *others]}")
        return str(word)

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
    attributes: Collection[str] | None = None
    """Those that it knows beyond any ONNX schema; others are refused. By default, what it reads."""


def onnx_rule(
    op_type: str, *, domain: str = "", attributes: Collection[str] | None = None
) -> Callable[[Lowering], OnnxRule]:
    """Decorate a function from a node to its outputs."""
    return lambda lower: OnnxRule(op_type, lower, domain, attributes)


def onnx_dtype(element_type: int, owner: str) -> DType:
    import onnx  # A compiled model runs without it.

    if not element_type or element_type not in onnx.TensorProto.DataType.values():
        raise ModelError(f'"{owner}" has no valid element type')
    try:
        return as_dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except DTypeError:
        name = onnx.TensorProto.DataType.Name(element_type)
        raise UnsupportedError(f'"{owner}" is of type {name}, which is not supported') from None


def stored_dtype(element_type: int, owner: str) -> DType:
    """As `onnx_dtype`, but a narrow integer is held in a byte."""
    if element_type in NARROW_INTEGERS:
        return np.dtype(np.uint8 if element_type % 2 else np.int8)
    return onnx_dtype(element_type, owner)
