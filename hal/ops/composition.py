"""ONNX rules as plain functions, whose parameters are a node's inputs and attributes.

    @rule("Trilu")
    def triangle(x: Expr, k: Maybe, *, upper: bool = True) -> Expr: ...

Positional parameters take the inputs, and keywords the attributes of their names. A parameter
annotated `OnnxNode` takes the node itself. An input's annotation says how it arrives:

- `Expr` as a tensor, and `Annotated[Expr, "rows, columns"]` as one that must have those axes;
- `int` and `Integers` as values that decide a shape. Old opsets have such lists as attributes;
- a `NamedTuple` together with the inputs after it, one for each field.

An input may be omitted if its annotation allows None.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

import numpy as np

from hal.base import HALVES, DType, UnsupportedError, is_float
from hal.graph import Symbol
from hal.graph.onnx_rule import OnnxNode as OnnxNode, OnnxRule
from hal.ops.algebra import Expr
from hal.ops.checks import require_shape
from hal.symbolic.integers import as_axis, as_integer

MICROSOFT = "com.microsoft"

Maybe: TypeAlias = Expr | None
Images: TypeAlias = Annotated[Expr, "N, C, H, W"]
Matrix: TypeAlias = Annotated[Expr, "rows, columns"]
Integers: TypeAlias = tuple[int, ...]
Axis: TypeAlias = Annotated[int, "an attribute that is an axis of the first input, from the front"]
Count: TypeAlias = Annotated[int, "an attribute that is at least 1"]


def rule(
    op_type: str,
    attributes: str = "",
    *,
    domain: str = "",
    most_inputs: int | None = None,
    widens: bool = False,
) -> Callable[[Callable[..., Expr | Sequence[Expr]]], OnnxRule]:
    """Decorate a function from a node's inputs and attributes to its outputs.

    A node without a schema may have the function's keywords and `attributes`, and no others.
    `most_inputs` bounds a function that takes any number.
    With `widens` it sees float16 as float32, and its results are rounded at the end.
    """

    def decorate(function: Callable[..., Expr | Sequence[Expr]]) -> OnnxRule:
        parameters = inspect.signature(function).parameters.values()
        keywords = [one for one in parameters if one.kind is one.KEYWORD_ONLY]
        fixed, others, taken = [], None, 0
        for one in parameters:
            if one.kind is one.VAR_POSITIONAL:
                others = _reader(one.name, one.annotation, widens), _width(one.annotation)
            elif one.kind is not one.KEYWORD_ONLY:
                fixed.append((_reader(one.name, one.annotation, widens), taken))
                taken += _width(one.annotation)

        @functools.wraps(function)
        def lower(node: OnnxNode) -> tuple[Symbol, ...]:
            end = (most_inputs or len(node.inputs)) if others else taken
            for position in range(end, len(node.inputs)):
                if node.optional(position) is not None:
                    raise UnsupportedError(f"its optional input {position} is not supported")
            inputs = [read(node, position) for read, position in fixed]
            if others:
                inputs += [others[0](node, position) for position in range(taken, end, others[1])]
            results = function(*inputs, **{one.name: _attribute(node, one) for one in keywords})
            outputs = [results] if isinstance(results, Expr) else results
            if widens and (given := _first_float(node)) in HALVES:
                outputs = [y.astype(given) if y.dtype == np.float32 else y for y in outputs]
            return tuple([y.symbol for y in outputs])

        known = frozenset([*attributes.split(), *(one.name for one in keywords)])
        return OnnxRule(op_type, lower, domain, known if domain or attributes else None)

    return decorate


layer = functools.partial(rule, domain=MICROSOFT)
"""A rule for one of ONNX Runtime's own operators."""


def through(other: OnnxRule, node: OnnxNode, *inputs: Maybe) -> list[Expr]:
    """What another rule makes of the node's attributes, and these inputs."""
    outputs = other.lower(replace(node, inputs=tuple(x.symbol if x else None for x in inputs)))
    return [Expr(node.graph, y) for y in (outputs if isinstance(outputs, tuple) else [outputs])]


def _width(kind: Any) -> int:
    """How many inputs a parameter with this annotation takes."""
    return 0 if kind is OnnxNode else len(kind._fields) if hasattr(kind, "_fields") else 1


def _reader(name: str, kind: Any, widens: bool) -> Callable[[OnnxNode, int], Any]:
    """What gives a parameter its value, from a node and the position of its input."""
    if kind is OnnxNode:
        return lambda node, _: node
    if hasattr(kind, "_fields"):
        fields = [_reader(k, field, widens) for k, field in kind.__annotations__.items()]
        return lambda node, first: kind(*(read(node, first + k) for k, read in enumerate(fields)))
    if kind in (Integers, Integers | None):
        omitted = () if kind == Integers else None
        return lambda node, k: omitted if (listed := node.integers(name, k)) is None else listed
    is_optional, is_number = kind in (Maybe, int | None), kind in (int, int | None)
    (axes,) = getattr(kind, "__metadata__", [None])

    def read(node: OnnxNode, position: int) -> Maybe | int:
        if is_optional and node.optional(position) is None:
            return None
        x = Expr(node.graph, node.input(position))
        if axes:
            require_shape("it", name, x, axes)
        return x.known_integer() if is_number else x.wide if widens else x

    return read


def _first_float(node: OnnxNode) -> DType:
    return next((x.dtype for x in node.given if is_float(x.dtype)), np.dtype(np.float32))


def _attribute(node: OnnxNode, parameter: inspect.Parameter) -> Any:
    name, kind, default = parameter.name, parameter.annotation, parameter.default
    value = node.attributes.get(name, None if default is parameter.empty else default)
    if kind is Axis:
        return as_axis(value, node.input(0).ndim)
    if kind is Count:
        return as_integer(value, name, minimum=1)
    return kind(value) if kind in (bool, float) else value
