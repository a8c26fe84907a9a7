"""ONNX operators whose results are constants of a plan."""

import math

import numpy as np

from hal.core.dtypes import compute_type
from hal.core.errors import ModelError
from hal.core.integers import ceil_div
from hal.core.onnx_rule import OnnxNode, onnx_rule
from hal.core.symbol import Symbol
from hal.ops.rules import require_dtype


@onnx_rule("Shape")
def _shape(node: OnnxNode) -> Symbol:
    extents = node.input(0).shape[node.attributes.get("start") : node.attributes.get("end")]
    return Symbol.constant(np.array(extents, np.int64))


@onnx_rule("Size")
def _size(node: OnnxNode) -> Symbol:
    return Symbol.constant(np.int64(node.input(0).size))


@onnx_rule("ConstantOfShape")
def _constant_of_shape(node: OnnxNode) -> Symbol:
    value = Symbol.constant(node.attributes.get("value", np.float32(0)))
    return node.graph.reshape(value, ()).broadcast_to(node.integers("shape", 0) or ())


@onnx_rule("Range")
def _range(node: OnnxNode) -> Symbol:
    require_dtype("it", *(x.layout for x in node.given), kinds="fiu")
    if any(x.size != 1 for x in node.given):
        raise ModelError("start, limit and delta must each be one number")
    dtype, (start, limit, delta) = node.input(0).dtype, (node.known(k).item() for k in range(3))
    if not delta or not math.isfinite((limit - start) / delta):
        raise ModelError(f"there is no range from {start} to {limit} in steps of {delta}")
    is_float = dtype.kind == "f"
    count = math.ceil((limit - start) / delta) if is_float else ceil_div(limit - start, delta)
    node.graph.reserve(4 * max(count, 0))
    steps = np.arange(max(count, 0), dtype=compute_type([dtype]))
    return Symbol.constant((start + delta * steps).astype(dtype))
