"""A model on its way to another process."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from hal.base import UnsupportedError
from hal.graph import OnnxRule, Symbol
from hal.onnx.file import Kind
from hal.onnx.model import InnerGraph, Model, Node


@dataclass(frozen=True)
class PackedModel:
    """A picklable model, with its weights. Rules are code, so only their names are kept."""

    model: Model

    @classmethod
    def of(cls, model: Model) -> Self:
        nodes = _with_rules(model.nodes, lambda node: (node.rule.domain, node.rule.op_type))
        constants: Any = {name: symbol.value for name, symbol in model.constants.items()}
        return cls(replace(model, nodes=nodes, constants=constants))

    def unpack(self, rules: Mapping[Kind, OnnxRule]) -> Model:
        def rule(node: Any) -> OnnxRule:
            if node.rule not in rules:
                raise UnsupportedError(
                    f"{node.label} is unknown to this process; install the plugin that adds it"
                )
            return rules[node.rule]

        arrays: Mapping[str, Any] = self.model.constants
        constants = {name: Symbol.constant(x) for name, x in arrays.items()}
        return replace(self.model, nodes=_with_rules(self.model.nodes, rule), constants=constants)


def _with_rules(nodes: Iterable[Node], rule: Callable[[Node], Any]) -> tuple[Node, ...]:
    def inside(x: Any) -> Any:
        return replace(x, nodes=_with_rules(x.nodes, rule)) if isinstance(x, InnerGraph) else x

    return tuple(
        replace(one, rule=rule(one), attributes={k: inside(x) for k, x in one.attributes.items()})
        for one in nodes
    )
