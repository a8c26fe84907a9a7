"""A small convolutional classifier with seeded weights."""

import math

import numpy as np
import onnx

INPUT_SHAPE = (1, 3, 96, 96)
_NETWORK = f"""
<ir_version: 8, opset_import: ["" : 17]>
demo (float{list(INPUT_SHAPE)} image) => (float[1, 10] gemm14) {{
    conv0 = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, weight0, weight1)
    relu1 = Relu (conv0)
    maxpool2 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (relu1)
    conv3 = Conv <pads = [1, 1, 1, 1]> (maxpool2, weight2, weight3)
    relu4 = Relu (conv3)
    conv5 = Conv <pads = [1, 1, 1, 1]> (relu4, weight4, weight5)
    add6 = Add (conv5, maxpool2)
    relu7 = Relu (add6)
    conv8 = Conv <group = 64, pads = [1, 1, 1, 1], strides = [2, 2]> (relu7, weight6, weight7)
    relu9 = Relu (conv8)
    conv10 = Conv <pads = [0, 0, 0, 0]> (relu9, weight8, weight9)
    relu11 = Relu (conv10)
    globalaveragepool12 = GlobalAveragePool (relu11)
    flatten13 = Flatten (globalaveragepool12)
    gemm14 = Gemm <transB = 1> (flatten13, weight10, weight11)
}}"""
_LAYERS = [(64, 3, 3, 3), (64, 64, 3, 3), (64, 64, 3, 3), (64, 1, 3, 3), (128, 64, 1, 1), (10, 128)]
"""The shape of each layer's weights. Its bias comes next."""


def build_network() -> onnx.ModelProto:
    """A strided stem, a residual block, a depthwise-separable block and a dense layer."""
    model, random = onnx.parser.parse_model(_NETWORK), np.random.default_rng(0)
    for node in model.graph.node:
        node.name = node.output[0]
    for number, shape in enumerate(one for layer in _LAYERS for one in (layer, layer[:1])):
        deviation = math.sqrt(2 / math.prod(shape[1:] or shape))
        values = random.normal(0, deviation, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, f"weight{number}"))
    return model
