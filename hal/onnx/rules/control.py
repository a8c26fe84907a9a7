"""ONNX nodes that stand for other nodes: control flow, and the standard's function bodies."""

import functools
from typing import NoReturn

from hal.base import ShapeError
from hal.graph.onnx_rule import OnnxNode, OnnxRule, onnx_rule


class Inline(BaseException):
    """Tells the tracer to go on with the graph in an attribute, or else with the function body."""

    def __init__(self, attribute: str | None = None) -> None:
        self.attribute = attribute


class OnHost(BaseException):
    """Tells the tracer that the host runs this node, between two segments."""


@onnx_rule("If")
def branching(node: OnnxNode) -> NoReturn:
    if node.input(0).size != 1:
        raise ShapeError(f"the condition has shape {node.input(0).shape}, and must be one value")
    raise Inline("then_branch" if node.known(0).item() else "else_branch")


def _on_host(node: OnnxNode) -> NoReturn:
    """The host takes each step. A body's condition always counts, as in ONNX Runtime.

    `sequence_lens`, which `Scan` had in opset 8, is refused.
    """
    raise OnHost


def _by_body(node: OnnxNode) -> NoReturn:
    """The standard's function body."""
    node.choice("reduction", "mean", "sum", "none")  # The losses' bodies take any word.
    raise Inline


LOOPS = [OnnxRule(op_type, _on_host) for op_type in ("Loop", "Scan", "SequenceMap")]


@functools.cache
def function_rules() -> list[OnnxRule]:
    """For every operator that the installed `onnx` defines in terms of others."""
    import onnx  # A compiled model may need the operators, and runs without it.

    return [
        OnnxRule(schema.name, _by_body)
        for schema in onnx.defs.get_all_schemas()
        if schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        if not schema.domain
    ]
