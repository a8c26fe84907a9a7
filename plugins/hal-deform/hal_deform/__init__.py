"""ONNX's DeformConv: a deformable im2col, and then one of hal's own pointwise convolutions."""

import math

import hal
from hal.backend import (
    Conv2d,
    OnnxNode,
    OnnxRule,
    Operator,
    Symbol,
    hookimpl,
    onnx_geometry,
    onnx_rule,
)
from hal_deform.im2col import DeformIm2col


@onnx_rule("DeformConv")
def _deform_conv(node: OnnxNode) -> Symbol:
    x, w, offset = node.input(0), node.input(1), node.input(2)
    bias, mask = ([] if one is None else [one] for one in (node.optional(3), node.optional(4)))
    if x.ndim != 4:
        raise hal.UnsupportedError(f"it takes images with two spatial axes, not shape {x.shape}")
    geometry = onnx_geometry(node, w.shape[2:])
    sampling = DeformIm2col(**geometry.options, groups=node.attributes.get("offset_group", 1))
    patches = node.apply(sampling, x, offset, *mask)
    rows = node.graph.reshape(w, (w.shape[0], math.prod(w.shape[1:]), 1, 1))
    return node.apply(Conv2d(groups=node.attributes.get("group", 1)), patches, rows, *bias)


@hookimpl
def hal_operators() -> list[type[Operator] | OnnxRule]:
    return [DeformIm2col, _deform_conv]
