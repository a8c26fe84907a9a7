"""From an ONNX file to a model: its fields, weights and nodes."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from hal.base import KEY, Precision, allocating, as_precision
from hal.graph import Field, OnnxRule
from hal.graph.limits import check_shape
from hal.kernels.names import as_names
from hal.onnx.checking import check_nodes
from hal.onnx.declared import field_of
from hal.onnx.file import Kind, ModelFile, ModelSource
from hal.onnx.model import Model
from hal.onnx.nodes import NodeReader
from hal.onnx.rules import random
from hal.onnx.segments import check_segments, foreseen_segments
from hal.onnx.unfolding import unfold
from hal.onnx.weights import Weights
from hal.ops.composition import MICROSOFT


@allocating("the model")
def import_model(
    source: ModelSource | ModelFile,
    rules: Mapping[Kind, OnnxRule],
    precision: Precision = "float32",
    keep_float32: Sequence[str] = (),
) -> Model:
    file = source if isinstance(source, ModelFile) else ModelFile.read(source)
    graph, weights = unfold(file, rules), Weights(file.path, file.stamp)
    # ONNX Runtime's optimiser lists its own domain only when it saves a model.
    opsets = {MICROSOFT: 1, **file.opsets}
    check_nodes(graph, opsets, rules)
    reader = NodeReader(rules, opsets, weights)
    with closing(weights):
        nodes, inputs = reader.graph(graph), list(map(field_of, graph.proto.input))
    check_segments(foreseen_segments(nodes, set(graph.inputs) - set(graph.weights)))
    for field in inputs:
        extents = [one if isinstance(one, int) else 1 for one in field.shape or ()]
        check_shape(extents, f'the input "{field.name}"')
    # Before IR version 4, every weight had to be listed as an input.
    overridable = [x for x in inputs if x.name in graph.weights and file.proto.ir_version >= 4]
    if KEY in reader.constants:
        overridable.append(Field(KEY, random.FIRST_KEY.dtype, random.FIRST_KEY.shape))
    return Model(
        name=str(graph.proto.name),
        inputs=tuple(field for field in inputs if field.name not in graph.weights),
        overridable=tuple(overridable),
        outputs=tuple(map(field_of, graph.proto.output)),
        constants=reader.constants,
        nodes=nodes,
        precision=as_precision(precision),
        files=tuple(weights.files),
        stamps=weights.files,
        keep_float32=tuple(map(str, as_names(keep_float32))),
        metadata=file.metadata,
    )
