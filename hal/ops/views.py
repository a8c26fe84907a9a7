"""ONNX operators that move no data: other views of a tensor, and its shape."""

import math

import numpy as np

from hal.core.errors import ModelError, ShapeError
from hal.core.integers import as_axis
from hal.core.onnx_rule import OnnxNode, onnx_rule
from hal.core.symbol import Symbol


@onnx_rule("Identity")
def _identity(node: OnnxNode) -> Symbol:
    return node.input(0)


@onnx_rule("Shape")
def _shape(node: OnnxNode) -> Symbol:
    extents = node.input(0).shape[node.attributes.get("start") : node.attributes.get("end")]
    return Symbol.constant(np.array(extents, np.int64))


@onnx_rule("Reshape")
def _reshape(node: OnnxNode) -> Symbol:
    x, shape = node.input(0), node.integers("shape", 1) or ()
    if not node.attributes.get("allowzero"):
        if 0 in shape[x.ndim :]:
            raise ShapeError(f"the shape {shape} copies an axis that {x.shape} does not have")
        shape = tuple(extent or x.shape[axis] for axis, extent in enumerate(shape))
    return node.graph.reshape(x, shape)


@onnx_rule("Flatten")
def _flatten(node: OnnxNode) -> Symbol:
    x, axis = node.input(0), node.attributes.get("axis", 1)
    cut = axis if axis == x.ndim else as_axis(axis, x.ndim)
    return node.graph.reshape(x, (math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@onnx_rule("Squeeze")
def _squeeze(node: OnnxNode) -> Symbol:
    x, listed = node.input(0), node.integers("axes", 1)
    single = {axis for axis, extent in enumerate(x.shape) if extent == 1}
    axes = single if listed is None else {as_axis(axis, x.ndim) for axis in listed}
    if not axes <= single:
        raise ShapeError(f"axes {listed} of shape {x.shape} are not all of extent 1")
    return x[tuple(0 if axis in axes else slice(None) for axis in range(x.ndim))]


@onnx_rule("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> Symbol:
    x, listed = node.input(0), node.integers("axes", 1) or ()
    rank = x.ndim + len(listed)
    axes = {as_axis(axis, rank) for axis in listed}
    if len(axes) != len(listed):
        raise ModelError(f"axes {listed} name an axis twice")
    return x[tuple(None if axis in axes else slice(None) for axis in range(rank))]


@onnx_rule("Transpose")
def _transpose(node: OnnxNode) -> Symbol:
    return node.input(0).transpose(node.attributes.get("perm", ()))
