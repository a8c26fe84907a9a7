"""The nodes that take the place of a branch, or of an operator with a function body."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import onnx

from hal.base import ModelError, UnsupportedError
from hal.graph import OnnxRule, Origin, Symbol
from hal.onnx.file import Kind, versions_of
from hal.onnx.model import InnerGraph, Node
from hal.onnx.nodes import NodeReader
from hal.onnx.rules.sequences import IDENTITY
from hal.onnx.unfolding import Unfolder
from hal.onnx.weights import Weights


def branch_nodes(node: Node, branch: InnerGraph) -> list[Node]:
    if branch.inputs or len(branch.outputs) != len(node.outputs):
        raise ModelError("a branch must have no inputs, and as many outputs as its node")
    aliases = [
        replace(node, rule=IDENTITY, attributes={}, inputs=(inner,), outputs=(outer,))
        for inner, outer in zip(branch.outputs, node.outputs, strict=True)
    ]
    return [*branch.nodes, *aliases]


def function_nodes(
    node: Node, inputs: Sequence[Symbol | None], rules: Mapping[Kind, OnnxRule]
) -> tuple[list[Node], dict[str, Symbol]]:
    """The nodes of an operator's function body, and their constants."""
    schema = onnx.defs.get_schema(node.rule.op_type, node.opset)
    function = _body(schema, node, inputs)
    defaults = [one.default_value for one in schema.attributes.values() if one.default_value.name]
    call = onnx.NodeProto.FromString(node.serialized)
    call.name = f"{next(filter(None, node.outputs), '')}/\0"  # So that no name is the model's.
    origin = Origin(node.number, node.name, node.label, node.kind)
    reader = NodeReader(rules, versions_of(function), Weights(None), origin)
    return list(reader.nodes(Unfolder({}).call(call, function, defaults))), reader.constants


def _body(
    schema: onnx.defs.OpSchema, node: Node, inputs: Sequence[Symbol | None]
) -> onnx.FunctionProto:
    plain = schema.function_opset_versions  # type: ignore[attr-defined]
    if not (versions := {*plain, *schema.context_dependent_function_opset_versions}):  # type: ignore[attr-defined]
        raise UnsupportedError(f"it has no function body in opset {node.opset}")
    version = max((one for one in versions if one <= node.opset), default=min(versions))
    if version in plain:
        content = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        return onnx.FunctionProto.FromString(content)
    # Some bodies need extents, which then become guards.
    for stated in (lambda extent: extent if isinstance(extent, int) else None, int):
        types = [_type(x, stated).SerializeToString() for x in inputs]
        try:
            content = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.serialized, types
            )
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
            raise ModelError(f"it is not valid: {error}") from None
        if (function := onnx.FunctionProto.FromString(content)).output:
            return function
    raise ModelError(f"its attributes do not fit each other or its inputs: {dict(node.attributes)}")


def _type(x: Symbol | None, stated: Callable[[int], int | None]) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    return onnx.helper.make_tensor_type_proto(element, list(map(stated, x.shape)))
