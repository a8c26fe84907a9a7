"""Everything about a model's nodes that can be checked before the input shapes are known."""

import copy
from collections.abc import Iterable, Mapping

import onnx

from hal.core.errors import ModelError, UnsupportedError
from hal.core.onnx_rule import OnnxRule
from hal.importer.file import CONSTANT, Kind, ModelFile, kind_of

OLDEST_OPSET = 7  # Before it, broadcasting follows other rules.


def check_nodes(file: ModelFile, rules: Mapping[Kind, OnnxRule]) -> None:
    _refuse_unsupported(file, rules)
    _check_tensors(file)
    for label, node in file.labelled_nodes():
        if kind_of(node) != CONSTANT:
            _check_schema(label, node, file.opsets[kind_of(node)[0]])
        elif not len(node.attribute) == len(node.output) == 1:
            raise ModelError(f"{label} must have exactly one value")


def check_names(names: Iterable[object]) -> None:
    for name in names:
        if not isinstance(name, str):  # Protobuf gives bytes for what is not UTF-8.
            raise ModelError(f"the model is damaged: the name {name!r} is not text")


def _refuse_unsupported(file: ModelFile, rules: Mapping[Kind, OnnxRule]) -> None:
    unknown, opsets = [one for one in file.usage(rules) if not one.is_known], file.opsets
    if missing := [f"{one.operator} (x{one.nodes})" for one in unknown]:
        raise UnsupportedError(f"the model uses unsupported operators: {', '.join(missing)}")
    for domain, op_type in dict.fromkeys(map(kind_of, file.proto.graph.node)):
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


def _check_tensors(file: ModelFile) -> None:
    """Each one that is read must be made, and none twice."""
    graph = file.proto.graph
    if graph.sparse_initializer:
        raise UnsupportedError("sparse weights are not supported")
    made = {value.name for value in graph.input} | {one.name for one in graph.initializer}
    for label, node in file.labelled_nodes():
        for name in filter(None, node.output):
            if name in made:
                raise ModelError(f'{label} produces "{name}", which already exists')
            made.add(name)
    check_names(made)
    for label, node in file.labelled_nodes():
        if unknown := [name for name in node.input if name and name not in made]:
            raise ModelError(f'{label} reads "{unknown[0]}", which nothing produces')
    if unknown := [one.name for one in graph.output if not one.name or one.name not in made]:
        raise ModelError(f'nothing produces the output "{unknown[0]}"')


def _check_schema(label: str, node: onnx.NodeProto, opset: int) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    if kind_of(node) == ("", "GroupNormalization") and opset >= 18:
        opset = max(opset, 21)  # The checker refuses its first version, which files still hold.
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
