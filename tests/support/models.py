"""Small ONNX models. Opset and IR version are pinned: `onnx` defaults to newer than peers read."""

import numpy as np
import onnx
import onnx.parser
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


def from_text(graph, weights=None, *, opset=23):
    """`graph` is in ONNX's textual syntax, from its inputs on. Functions may follow it."""
    domains = f'"": {opset}, "com.microsoft": 1, "local": 1'
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{domains}]> test {graph}")
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in (weights or {}).items()
    )
    return proto


def fed(call, inputs, outputs="y", *, opset=23, fixed=False, **attributes):
    """One node, and its feeds. `inputs` is a list of arrays, with None for an omitted one."""
    feeds = {f"x{k}": np.asarray(x) for k, x in enumerate(inputs) if x is not None}
    names = " ".join("_" if x is None else f"x{k}" for k, x in enumerate(inputs))
    domain, _, op_type = call.rpartition(".")
    proto = from_text("() => () {}", opset=opset)
    proto.graph.node.append(node(op_type, names, outputs, domain=domain, **attributes))
    for name, x in feeds.items():
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        proto.graph.input.append(
            helper.make_tensor_value_info(name, dtype, x.shape if fixed else [None] * x.ndim)
        )
    for name, _, stated in (one.partition(":") for one in outputs.split() if one != "_"):
        dtype = helper.np_dtype_to_tensor_dtype(np.dtype(stated or "float32"))
        proto.graph.output.append(helper.make_tensor_value_info(name, dtype, None))
    proto.graph.node[0].output[:] = [y.partition(":")[0].strip("_") for y in outputs.split()]
    return proto, feeds


def run_node(device, call, inputs, outputs="y", **attributes):
    """Its outputs, which are float32 unless they are named as in `indices:int64`."""
    proto, feeds = fed(call, inputs, outputs, **attributes)
    return list(hal.load(proto, device).evaluate(feeds).values())


def evaluate(device, nodes, x, weights=None, *, opset=17):
    """The output `y` for the input `x`."""
    dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
    proto = model(nodes, {"x": x.shape}, weights=weights, opset=opset, dtype=dtype)
    return hal.load(proto, device).evaluate({"x": x})["y"]


def onnx_runtime(proto, feeds):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))
