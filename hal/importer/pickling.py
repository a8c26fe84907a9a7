"""A model on its way to another process."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from hal.core.errors import UnsupportedError
from hal.core.onnx_rule import OnnxRule
from hal.core.symbol import Symbol
from hal.importer.file import Kind
from hal.importer.model import Model, Node


@dataclass(frozen=True)
class PackedModel:
    """It holds the weights, so it needs no file. Its rules are named, since they are code."""

    parts: dict[str, Any]

    @classmethod
    def of(cls, model: Model) -> Self:
        nodes = [_parts(x) | {"rule": (x.rule.domain, x.rule.op_type)} for x in model.nodes]
        constants = {name: symbol.value for name, symbol in model.constants.items()}
        return cls(_parts(model) | {"nodes": nodes, "constants": constants})

    def unpack(self, rules: Mapping[Kind, OnnxRule]) -> Model:
        if missing := [x["label"] for x in self.parts["nodes"] if x["rule"] not in rules]:
            raise UnsupportedError(
                f"{missing[0]} is not supported in this process; install the plugin that adds it"
            )
        nodes = tuple(Node(**x | {"rule": rules[x["rule"]]}) for x in self.parts["nodes"])
        constants = {name: Symbol.constant(x) for name, x in self.parts["constants"].items()}
        return replace(Model(**self.parts), nodes=nodes, constants=constants)


def _parts(whole: Model | Node) -> dict[str, Any]:
    return {field.name: getattr(whole, field.name) for field in fields(whole)}
