"""Small ONNX models. Opset and IR version are pinned: `onnx` defaults to newer than peers read."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import hal

FLOAT = onnx.TensorProto.FLOAT


def node(op_type, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `_` is an omitted input."""
    names = ["" if name == "_" else name for name in inputs.split()]
    return helper.make_node(op_type, names, outputs.split(), **attributes)


def model(nodes, inputs, outputs="y", weights=None, *, opset=17, ir_version=8, dtype=FLOAT):
    """`inputs` maps names to declared shapes."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, dtype, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, dtype, None) for name in outputs.split()],
        [onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, ir_version=ir_version, opset_imports=opsets)


def evaluate(device, nodes, x, weights=None, *, opset=17):
    """The output `y` for the input `x`."""
    dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
    proto = model(nodes, {"x": x.shape}, weights=weights, opset=opset, dtype=dtype)
    return hal.load(proto, device).evaluate({"x": x})["y"]


def onnx_runtime(proto, feeds):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))
