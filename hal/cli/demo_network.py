"""A small convolutional classifier with seeded weights."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper

INPUT_SHAPE = (1, 3, 96, 96)
_CLASSES = 10


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def weight(self, *shape: int) -> str:
        name, deviation = f"weight{len(self.weights)}", math.sqrt(2 / math.prod(shape[1:] or shape))
        values = self._random.normal(0, deviation, shape).astype(np.float32)
        self.weights.append(onnx.numpy_helper.from_array(values, name))
        return name

    def conv(self, x: str, channels: int, filters: int, size: int, **attributes: Any) -> str:
        w, bias = self.weight(filters, channels, size, size), self.weight(filters)
        return self.node("Conv", x, w, bias, pads=[size // 2] * 4, **attributes)


def build_network() -> onnx.ModelProto:
    """A strided stem, a residual block, a depthwise-separable block and a dense layer."""
    net = _Builder()
    x = net.node("Relu", net.conv("image", 3, 64, 3, strides=[2, 2]))
    skip = net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.node("Relu", net.conv(skip, 64, 64, 3))
    x = net.node("Relu", net.node("Add", net.conv(x, 64, 64, 3), skip))
    x = net.node("Relu", net.conv(x, 1, 64, 3, group=64, strides=[2, 2]))
    x = net.node("Relu", net.conv(x, 64, 128, 1))
    x = net.node("Flatten", net.node("GlobalAveragePool", x))
    scores = net.node("Gemm", x, net.weight(_CLASSES, 128), net.weight(_CLASSES), transB=1)

    graph = helper.make_graph(
        net.nodes,
        "demo",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, INPUT_SHAPE)],
        [helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, (1, _CLASSES))],
        net.weights,
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
