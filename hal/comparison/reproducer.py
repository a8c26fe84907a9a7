"""A few of a model's nodes as a model of their own, with the inputs that they got."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hal.base import Array
from hal.comparison.layers import Layer
from hal.files.writing import make_folder, replacing, write_arrays
from hal.graph import Symbol


def reproducer_files(folder: Path) -> tuple[Path, Path]:
    return folder / "model.onnx", folder / "inputs.npz"


def write_reproducer(
    folder: Path, layers: Iterable[Layer], numbers: Collection[int], tensors: Mapping[str, Array]
) -> None:
    chosen = list(_with_views_between(layers, numbers))
    made = {name for layer in chosen for name in layer.graph.outputs}
    inputs = {x: tensors[x] for layer in chosen for x in layer.graph.inputs if x not in made}
    weights = {name: symbol for layer in chosen for name, symbol in layer.weights.items()}
    graph = helper.make_graph(
        [onnx.NodeProto.FromString(layer.node.serialized) for layer in chosen],
        "reproducer",
        _declared(inputs),
        _declared(chosen[-1].graph.outputs),
        [numpy_helper.from_array(np.asarray(x.value), name) for name, x in weights.items()],
    )
    versions = {layer.node.rule.domain: layer.node.opset for layer in chosen}
    opsets = [helper.make_opsetid(*entry) for entry in versions.items()]
    # Before IR version 4, every weight had to be listed as an input.
    oldest = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 4)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=oldest)
    make_folder(folder)
    model_file, inputs_file = reproducer_files(folder)
    with replacing(model_file) as partial:
        partial.write_bytes(model.SerializeToString())
        write_arrays(inputs_file, inputs)  # A failure here keeps the old model with its inputs.


def _with_views_between(layers: Iterable[Layer], numbers: Collection[int]) -> Iterator[Layer]:
    """A fused step may reach across a node that computes nothing, such as Identity."""
    made: set[str] = set()
    awaited = set(numbers)
    for layer in layers:
        computes = any(step.nodes for step in layer.graph.steps)
        is_link = not computes and not made.isdisjoint(layer.graph.inputs)
        if layer.node.number in numbers or (is_link and awaited):
            awaited.discard(layer.node.number)
            made.update(layer.graph.outputs)
            yield layer


def _declared(tensors: Mapping[str, Array | Symbol]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in tensors.items()
    ]
