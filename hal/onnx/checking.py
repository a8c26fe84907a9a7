"""Everything about a model's nodes that can be checked before the input shapes are known."""

import copy
from collections.abc import Mapping

import onnx

from hal.base import ModelError, UnsupportedError
from hal.graph import OnnxRule
from hal.onnx.declared import check_names
from hal.onnx.file import CONSTANT, Kind, kind_of
from hal.onnx.unfolding import FileGraph

OLDEST_OPSET = 7  # Before it, broadcasting follows other rules.


def check_nodes(
    graph: FileGraph, opsets: Mapping[str, int], rules: Mapping[Kind, OnnxRule]
) -> None:
    _refuse_unsupported(graph, opsets, rules)
    _check_tensors(graph, set())
    for one in graph.every_node():
        if kind_of(node := one.proto) != CONSTANT:
            _check_schema(one.label, node, opsets[kind_of(node)[0]])
        elif not len(node.attribute) == len(node.output) == 1:
            raise ModelError(f"{one.label} must have exactly one value")


def _refuse_unsupported(
    graph: FileGraph, opsets: Mapping[str, int], rules: Mapping[Kind, OnnxRule]
) -> None:
    unknown = [one for one in graph.usage(rules) if not one.is_known]
    if missing := [f"{one.operator} (x{one.nodes})" for one in unknown]:
        raise UnsupportedError(f"the model uses unsupported operators: {', '.join(missing)}")
    for domain, op_type in dict.fromkeys(kind_of(one.proto) for one in graph.every_node()):
        if opsets.get(domain, 0) < 1:
            raise ModelError(f"the model is damaged: it imports no opset for {op_type}")
        if not domain and opsets[domain] > (newest := onnx.defs.onnx_opset_version()):
            raise UnsupportedError(f"opset {opsets[domain]} is newer than {newest}; upgrade onnx")
        if not domain and _is_outdated(op_type, opsets[domain]):
            raise UnsupportedError(
                f"{op_type} of opset {opsets[domain]} differs from that of {OLDEST_OPSET}, the "
                f"oldest that is read; upgrade the model with onnx.version_converter"
            )


def _is_outdated(op_type: str, opset: int) -> bool:
    if opset >= OLDEST_OPSET or not onnx.defs.has(op_type, OLDEST_OPSET):
        return False
    return opset < onnx.defs.get_schema(op_type, OLDEST_OPSET).since_version


def _check_tensors(graph: FileGraph, made: set[str]) -> None:
    """Raise unless each tensor that is read is produced, and none twice."""
    if graph.proto.sparse_initializer:
        raise UnsupportedError("sparse weights are not supported")
    made.update(graph.inputs, graph.weights)
    for node in graph.nodes:
        for name in filter(None, node.proto.output):
            if name in made:
                raise ModelError(f'{node.label} produces "{name}", which already exists')
            made.add(name)
    for node in graph.nodes:
        check_names(node.proto.output)
        if unknown := [name for name in node.proto.input if name and name not in made]:
            raise ModelError(f'{node.label} reads "{unknown[0]}", which nothing produces')
        for inner in node.graphs.values():
            _check_tensors(inner, made)
    check_names([*graph.inputs, *graph.weights])
    if unknown := [name for name in graph.outputs if not name or name not in made]:
        raise ModelError(f'nothing produces the output "{unknown[0]}"')


def _check_schema(label: str, node: onnx.NodeProto, opset: int) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    match kind_of(node):
        case "", "GroupNormalization" if opset >= 18:
            opset = max(opset, 21)  # The checker refuses its first version, which files still hold.
        case "", "LayerNormalization":
            opset = max(opset, 17)  # ONNX Runtime writes it into older models.
        case "", "SimplifiedLayerNormalization":
            return  # Only ONNX Runtime has this operator.
    try:
        context.opset_imports = {kind_of(node)[0]: opset}
        onnx.checker.check_node(_as_checked(node), context)
    except (onnx.checker.ValidationError, TypeError, ValueError) as error:
        raise ModelError(f"{label} is not valid: {error}") from None


def _as_checked(node: onnx.NodeProto) -> onnx.NodeProto:
    """The checker knows ONNX's domain by one name, and seeks external data in the wrong folder."""
    checked = copy.deepcopy(node)
    checked.domain = kind_of(node)[0]
    for attribute in checked.attribute:
        if attribute.t.data_location == onnx.TensorProto.EXTERNAL:
            attribute.t.CopyFrom(onnx.TensorProto(data_type=attribute.t.data_type, dims=[0]))
    return checked
