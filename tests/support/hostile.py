"""Small models that ask for too much. Run as a script, it tells how each ends, under caps.

python hostile.py DEVICE
"""

import json
import resource
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import hal
from models import model, node
from processes import cap_memory

BIG = 2**31 - 1
ONE = np.float32([1])


def graph(*nodes, x=(1,), opset=19, **weights):
    return model(nodes, {"x": x}, weights=weights, opset=opset)


def chain(op_type, inputs, count, **attributes):
    """From t0 to y. In `inputs`, {} stands for the result so far."""
    names = [*(f"t{k}" for k in range(count)), "y"]
    return [
        node(op_type, inputs.replace("{}", names[k]), names[k + 1], **attributes)
        for k in range(count)
    ]


def filled(shape, *nodes, **weights):
    return graph(node("ConstantOfShape", "shape", "c"), *nodes, shape=shape, **weights)


def weight_of(dims):
    proto = graph(node("Add", "x w"), w=ONE)
    proto.graph.initializer[0].dims[:] = dims
    return proto


def one_file_read_often():
    Path("data").write_bytes(bytes(2**22))
    proto = graph(node("Relu", "x"))
    for k in range(10_000):
        weight = proto.graph.initializer.add(name=f"w{k}", data_type=1, dims=[2**20])
        weight.data_location = weight.EXTERNAL
        weight.external_data.add(key="location", value="data")
    onnx.save(proto, "often.onnx")
    return "often.onnx"


def sparse_file():
    with Path("huge.onnx").open("wb") as file:
        file.truncate(2**33)
    return "huge.onnx"


def decided_shapes():
    nodes = [node("Cast", "x", "s0", to=7), node("Identity", "x", "t0")]
    for k in range(2000):
        nodes += [node("Abs", f"s{k}", f"s{k + 1}"), node("Reshape", f"t{k} s{k}", f"t{k + 1}")]
    return graph(*nodes, node("Identity", "t2000"))


def nested_graphs():
    content = helper.make_node("Relu", ["x"], ["y"]).SerializeToString()
    for tag in [0x0A, 0x32, 0x2A] * 2000 + [0x0A, 0x3A]:  # A node in a graph in an attribute in a…
        length = len(content)
        content = bytes([tag, length & 127 | 128, length >> 7 & 127 | 128, length >> 14]) + content
    return content


# Each model, and what its error says.
MODELS = {
    "cycle": (lambda: graph(node("Relu", "z", "y"), node("Relu", "y", "z")), "has a cycle"),
    "nodes": (lambda: graph(*chain("Relu", "{}", 100_001), t0=ONE), "100,001 nodes"),
    "inputs of a node": (lambda: graph(node("Sum", "x " * 10**6)), "inputs and outputs"),
    "nested graphs": (nested_graphs, "damaged"),
    "size of the file": (sparse_file, "bytes in huge.onnx"),
    "external data": (one_file_read_often, "limit of 8 times"),
    "rank of an input": (lambda: graph(node("Relu", "x"), x=[1] * 17), "17 axes"),
    "rank of a weight": (lambda: weight_of([2**62] * 10**6), "1,000,000 axes"),
    "rank of a result": (lambda: filled([1] * 17, node("Add", "x c")), "17 axes"),
    "length of a list": (
        lambda: filled([2**30], node("Cast", "c", "s", to=7), node("Reshape", "x s")),
        "1,073,741,824 values",
    ),
    "size of an input": (lambda: graph(node("Relu", "x"), x=[2**20] * 2), "elements"),
    "size that overflows": (lambda: weight_of([2**32] * 2), "elements"),
    "size of a view": (lambda: filled([2**20] * 2, node("ReduceSum", "c")), "elements"),
    "size of an empty tensor": (lambda: filled([0, 2**50], node("Add", "x c")), "elements"),
    "size beyond the memory": (lambda: filled([2**35], node("Add", "c c")), "cannot allocate"),
    "size of a result": (lambda: graph(node("Tile", "x r"), r=[2**62]), "too large|elements"),
    "doubling": (
        lambda: graph(*chain("Concat", "{} {}", 35, axis=0), t0=np.uint8([1])),
        "constants takes",
    ),
    "folding on and on": (
        lambda: graph(*chain("Abs", "{}", 20_000), t0=np.ones(2**18, np.uint8)),
        "constants takes",
    ),
    "range": (lambda: graph(node("Range", "a b c"), a=0, b=2**35, c=1), "constants takes"),
    "pad's table": (lambda: graph(node("Pad", "x p", mode="edge"), p=[0, BIG]), "constants takes"),
    "resize's table": (lambda: graph(node("Resize", "x _ _ s"), s=[BIG]), "constants takes"),
    "resize's taps": (
        lambda: filled([BIG], node("Resize", "c _ _ s", mode="cubic", antialias=1), s=[1]),
        "constants takes",
    ),
    "pool's indices": (
        lambda: filled([1, 1, 2**35], node("MaxPool", "c", "y i", kernel_shape=[1])),
        "constants takes",
    ),
    "gather's check": (
        lambda: graph(node("Expand", "i s", "j"), node("Gather", "x j"), i=[0], s=[2**35]),
        "constants takes",
    ),
    "decided shapes": (decided_shapes, "1,001 shapes that follow"),
}


def main(spec):
    device, errors = hal.device(spec), {}
    cap_memory(2)
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    for name, (make, _) in MODELS.items():
        try:
            hal.load(make(), device).evaluate({"x": ONE})
        except hal.HalError as error:
            errors[name] = str(error)
    print(json.dumps(errors))


if __name__ == "__main__":
    main(*sys.argv[1:])
