"""From an ONNX file to a model: its fields, weights and nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from hal.core.dtypes import Array, Precision, as_precision
from hal.core.errors import ModelError, UnsupportedError, allocating
from hal.core.onnx_rule import OnnxRule, onnx_dtype
from hal.core.symbol import Symbol
from hal.graph.limits import check_shape
from hal.importer.checking import check_names, check_nodes
from hal.importer.field import Field
from hal.importer.file import CONSTANT, Kind, ModelFile, ModelSource, kind_of
from hal.importer.model import Model, Node
from hal.importer.ordering import running_order
from hal.importer.weights import Weights


@allocating("the model")
def import_model(
    source: ModelSource | ModelFile,
    rules: Mapping[Kind, OnnxRule],
    precision: Precision = "float32",
) -> Model:
    file = source if isinstance(source, ModelFile) else ModelFile.read(source)
    check_nodes(file, rules)
    order, labelled = running_order(file), list(file.labelled_nodes())
    graph, weights = file.proto.graph, Weights(file.path)
    constants = {one.name: weights.read(one, one.name) for one in graph.initializer}
    inputs = [field_of(value) for value in graph.input]
    for field in inputs:
        extents = [one if isinstance(one, int) else 1 for one in field.shape or ()]
        check_shape(extents, f'the input "{field.name}"')
    stored = {field.name: field for field in inputs if field.name in constants}
    nodes = []
    for number in order:
        label, node = labelled[number]
        if (kind := kind_of(node)) == CONSTANT:
            constants[node.output[0]] = _constant_value(node, weights)
            continue
        nodes.append(
            Node(
                number=number,
                name=str(node.name),
                label=label,
                kind=kind[1],
                rule=rules[kind],
                opset=file.opsets[kind[0]],
                attributes={one.name: _attribute_value(one, weights) for one in node.attribute},
                inputs=tuple(node.input),
                outputs=tuple(node.output),
                serialized=node.SerializeToString(),
            )
        )
    return Model(
        name=str(graph.name),
        inputs=tuple(field for field in inputs if field.name not in stored),
        # Before IR version 4, every weight had to be listed as an input.
        overridable=tuple(stored.values()) if file.proto.ir_version >= 4 else (),
        outputs=tuple(map(field_of, graph.output)),
        constants={name: Symbol.constant(array) for name, array in constants.items()},
        nodes=tuple(nodes),
        precision=as_precision(precision),
        files=(file.path, *weights.files) if file.path else (),
    )


def field_of(value: onnx.ValueInfoProto) -> Field:
    check_names([value.name])
    if value.type.WhichOneof("value") not in ("tensor_type", None):
        raise UnsupportedError(f'"{value.name}" is not a tensor')
    declared = value.type.tensor_type
    shape = tuple(map(_extent, declared.shape.dim)) if declared.HasField("shape") else None
    return Field(value.name, onnx_dtype(declared.elem_type, value.name), shape)


def _extent(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return None if dimension.dim_param in ("", "?", "-1") else str(dimension.dim_param)


def _attribute_value(attribute: onnx.AttributeProto, weights: Weights) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, onnx.TensorProto):
            return weights.read(value, value.name or attribute.name)
        return tuple(map(plain, value)) if isinstance(value, Sequence) else value

    try:
        return plain(onnx.helper.get_attribute_value(attribute))
    except ValueError as error:
        raise ModelError(f'the attribute "{attribute.name}" is not valid: {error}') from None


def _constant_value(node: onnx.NodeProto, weights: Weights) -> Array:
    kinds, attribute = onnx.AttributeProto, node.attribute[0]
    value = _attribute_value(attribute, weights)
    if attribute.type in (kinds.FLOAT, kinds.FLOATS):
        return np.array(value, np.float32)
    if attribute.type in (kinds.INT, kinds.INTS):
        return np.array(value, np.int64)
    if attribute.type != kinds.TENSOR:
        raise UnsupportedError(f'the constant "{node.output[0]}" is not a dense tensor of numbers')
    return np.asarray(value)
