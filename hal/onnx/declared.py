"""The fields that an ONNX file declares."""

from collections.abc import Iterable

import onnx

from hal.base import ModelError, UnsupportedError
from hal.graph import Field
from hal.graph.onnx_rule import stored_dtype


def field_of(value: onnx.ValueInfoProto) -> Field:
    check_names([value.name])
    if value.type.WhichOneof("value") not in ("tensor_type", None):
        raise UnsupportedError(f'"{value.name}" is not a tensor')
    declared = value.type.tensor_type
    shape = tuple(map(_extent, declared.shape.dim)) if declared.HasField("shape") else None
    return Field(value.name, stored_dtype(declared.elem_type, value.name), shape)


def _extent(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return dimension.dim_value
    return None if dimension.dim_param in ("", "?", "-1") else str(dimension.dim_param)


def check_names(names: Iterable[object]) -> None:
    for name in names:
        if not isinstance(name, str):  # Protobuf gives bytes for what is not UTF-8.
            raise ModelError(f"the model is damaged: the name {name!r} is not text")
