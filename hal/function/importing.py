"""Importing an ONNX model: everything that can be checked before the input shapes are known."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from hal.core.dtypes import Array, Precision, as_precision
from hal.core.errors import ArgumentError, FileError, ModelError, UnsupportedError
from hal.core.onnx_rule import OnnxRule, onnx_dtype
from hal.core.symbol import Symbol
from hal.function.field import Field
from hal.function.model import Model, Node
from hal.function.weights import read_tensor

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto

OLDEST_OPSET = 7  # Before it, broadcasting follows other rules.
_CONSTANT = ("", "Constant")


def import_model(
    source: ModelSource, rules: Mapping[tuple[str, str], OnnxRule], precision: Precision = "float32"
) -> Model:
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    proto = parse(source, path)
    graph, opsets = proto.graph, opsets_of(proto)
    _refuse_unsupported(graph, rules, opsets)
    _check_order(graph)

    constants = {one.name: read_tensor(one, one.name, path) for one in graph.initializer}
    inputs = [field_of(value) for value in graph.input]
    stored = [field for field in inputs if field.name in constants]
    nodes = []
    for number, (label, node) in enumerate(_labelled(graph)):
        if _kind(node) == _CONSTANT and len(node.attribute) == len(node.output) == 1:
            constants[node.output[0]] = _constant_value(node, path)
        else:
            _check_schema(label, node, opsets)
            nodes.append(
                Node(
                    number=number,
                    name=str(node.name),
                    label=label,
                    rule=rules[_kind(node)],
                    opset=opsets[_domain(node.domain)],
                    attributes={one.name: _attribute_value(one, path) for one in node.attribute},
                    inputs=tuple(node.input),
                    outputs=tuple(node.output),
                    serialized=node.SerializeToString(),
                )
            )
    return Model(
        name=graph.name,
        inputs=tuple(field for field in inputs if field not in stored),
        # Before IR version 4, every weight had to be listed as an input.
        overridable=tuple(stored) if proto.ir_version >= 4 else (),
        outputs=tuple(map(field_of, graph.output)),
        constants={name: Symbol.constant(array) for name, array in constants.items()},
        nodes=tuple(nodes),
        precision=as_precision(precision),
    )


def parse(source: ModelSource, path: Path | None) -> onnx.ModelProto:
    described = str(path or "this")
    if isinstance(source, onnx.ModelProto):
        proto = source
    elif path is None and not isinstance(source, bytes | bytearray | memoryview):
        raise ArgumentError(
            f"a model is a path, bytes or a ModelProto, not {type(source).__name__}"
        )
    else:
        try:
            content = path.read_bytes() if path else bytes(source)  # type: ignore[arg-type]
            proto = onnx.ModelProto.FromString(content)
        except OSError as error:
            raise FileError(f"cannot read the model {path}: {error.strerror}") from error
        except DecodeError as error:
            if content.startswith(b"version https://git-lfs"):
                raise ModelError(f"{described} is a Git LFS pointer; run `git lfs pull`") from None
            raise ModelError(f"{described} is damaged, or is not an ONNX model: {error}") from None
    if not proto.graph.output:
        raise ModelError(f"{described} is empty, or is not an ONNX model: it has no graph outputs")
    return proto


def opsets_of(proto: onnx.ModelProto) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in proto.opset_import}


class Usage(NamedTuple):
    operator: str
    nodes: int
    is_known: bool


def usage(graph: onnx.GraphProto, rules: Mapping[tuple[str, str], OnnxRule]) -> list[Usage]:
    """The graph's operator types, by name."""
    return sorted(
        Usage(".".join(map(str, filter(None, kind))), count, kind in rules or kind == _CONSTANT)
        for kind, count in Counter(map(_kind, graph.node)).items()
    )


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _kind(node: onnx.NodeProto) -> tuple[str, str]:
    return (_domain(node.domain), node.op_type)


def _labelled(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.NodeProto]]:
    for number, node in enumerate(graph.node):
        name = f'"{node.name}"' if node.name else f"number {number}"
        yield f"node {name} ({node.op_type})", node


def _refuse_unsupported(
    graph: onnx.GraphProto, rules: Mapping[tuple[str, str], OnnxRule], opsets: Mapping[str, int]
) -> None:
    unknown = [one for one in usage(graph, rules) if not one.is_known]
    if missing := [f"{one.operator} (x{one.nodes})" for one in unknown]:
        raise UnsupportedError(f"the model uses unsupported operators: {', '.join(missing)}")
    for domain, op_type in dict.fromkeys(map(_kind, graph.node)):
        if domain not in opsets:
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


def _check_order(graph: onnx.GraphProto) -> None:
    """Each tensor must be made once, and before it is read. That also rules out cycles."""
    if graph.sparse_initializer:
        raise UnsupportedError("sparse weights are not supported")
    made = {value.name for value in graph.input} | {one.name for one in graph.initializer}
    for label, node in _labelled(graph):
        if unknown := [name for name in node.input if name and name not in made]:
            raise ModelError(f'{label} reads "{unknown[0]}", which nothing before it produces')
        if repeated := [name for name in node.output if name and name in made]:
            raise ModelError(f'{label} produces "{repeated[0]}", which already exists')
        made.update(node.output)
    if unknown := [one.name for one in graph.output if not one.name or one.name not in made]:
        raise ModelError(f'nothing produces the output "{unknown[0]}"')


def _check_schema(label: str, node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    opset = opsets[_domain(node.domain)]
    if _kind(node) == ("", "GroupNormalization") and opset >= 18:
        opset = max(opset, 21)  # The checker refuses its first version, which files still hold.
    try:
        context.opset_imports = {node.domain: opset}
        onnx.checker.check_node(node, context)
    except (onnx.checker.ValidationError, TypeError, ValueError) as error:
        raise ModelError(f"{label} is not valid: {error}") from None
    if _kind(node) == _CONSTANT:
        raise ModelError(f"{label} must have exactly one value")


def field_of(value: onnx.ValueInfoProto) -> Field:
    if not isinstance(value.name, str):  # Protobuf gives bytes for what is not UTF-8.
        raise ModelError(f"the model is damaged: the name {value.name!r} is not text")
    if value.type.WhichOneof("value") not in ("tensor_type", None):
        raise UnsupportedError(f'"{value.name}" is not a tensor')
    declared = value.type.tensor_type
    shape = tuple(map(_extent, declared.shape.dim)) if declared.HasField("shape") else None
    return Field(value.name, onnx_dtype(declared.elem_type, value.name), shape)


def _extent(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return None if dimension.dim_param in ("", "?", "-1") else dimension.dim_param


def _attribute_value(attribute: onnx.AttributeProto, path: Path | None) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, onnx.TensorProto):
            return read_tensor(value, value.name or attribute.name, path)
        return tuple(map(plain, value)) if isinstance(value, Sequence) else value

    try:
        return plain(onnx.helper.get_attribute_value(attribute))
    except ValueError as error:
        raise ModelError(f'the attribute "{attribute.name}" is not valid: {error}') from None


def _constant_value(node: onnx.NodeProto, path: Path | None) -> Array:
    kinds, attribute = onnx.AttributeProto, node.attribute[0]
    value = _attribute_value(attribute, path)
    if attribute.type in (kinds.FLOAT, kinds.FLOATS):
        return np.array(value, np.float32)
    if attribute.type in (kinds.INT, kinds.INTS):
        return np.array(value, np.int64)
    if attribute.type != kinds.TENSOR:
        raise UnsupportedError(f'the constant "{node.output[0]}" is not a dense tensor of numbers')
    return np.asarray(value)
