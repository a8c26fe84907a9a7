"""From a file's nodes to a model's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from hal.base import KEY, Array, HalError, ModelError, UnsupportedError
from hal.graph import Field, OnnxRule, Origin, Symbol
from hal.graph.onnx_rule import NARROW_INTEGERS
from hal.onnx.attributes import unlisted
from hal.onnx.declared import field_of
from hal.onnx.file import CONSTANT, Kind, kind_of
from hal.onnx.model import InnerGraph, Node
from hal.onnx.rules import random
from hal.onnx.unfolding import FileGraph, FileNode
from hal.onnx.weights import Weights

_MOVING = ("Flatten", "Identity", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_READING = ("Cast", "DequantizeLinear", "GatherBlockQuantized", "Shape", "Size")


class NodeReader:
    """Converts a file's nodes to a model's. With `origin`, all are named after that node."""

    def __init__(
        self,
        rules: Mapping[Kind, OnnxRule],
        opsets: Mapping[str, int],
        weights: Weights,
        origin: Origin | None = None,
    ) -> None:
        self._rules, self._opsets, self._weights, self._origin = rules, opsets, weights, origin
        self.constants: dict[str, Symbol] = {}
        """The constants of all graphs that have been read."""
        self._narrow = _NarrowIntegers()

    def graph(self, graph: FileGraph) -> tuple[Node, ...]:
        for name, declared in zip(graph.inputs, graph.proto.input, strict=True):
            self._narrow.note(name, declared.type.tensor_type.elem_type)
        for name, tensor in graph.weights.items():
            self._narrow.note(name, tensor.data_type)
            self.constants[name] = Symbol.constant(self._weights.read(tensor, name))
        return tuple(self.nodes(graph.running_order()))

    def nodes(self, nodes: Iterable[FileNode]) -> Iterator[Node]:
        for one in nodes:
            if kind_of(one.proto) == CONSTANT:
                self._narrow.note(one.proto.output[0], one.proto.attribute[0].t.data_type)
                self.constants[one.proto.output[0]] = Symbol.constant(self._constant(one.proto))
            else:
                yield self._node(one)

    def _node(self, node: FileNode) -> Node:
        proto, kind = node.proto, kind_of(node.proto)
        if kind not in self._rules:
            raise UnsupportedError(f"it needs {kind[1]}, which is not supported")
        attributes = {one.name: self._attribute(one) for one in proto.attribute}
        attributes |= {name: self._inner(graph) for name, graph in node.graphs.items()}
        attributes |= self._narrow.follow(node, attributes)
        inputs = tuple(proto.input)
        if self._rules[kind] in random.RULES:
            inputs, attributes["stream"] = (*inputs, KEY), node.number
            self.constants[KEY] = random.FIRST_KEY
        origin = self._origin or Origin(node.number, str(proto.name), node.label, kind[1])
        return Node(
            **vars(origin),
            rule=self._rules[kind],
            opset=self._opsets[kind[0]],
            attributes=attributes,
            inputs=inputs,
            outputs=tuple(proto.output),
            serialized=proto.SerializeToString(),
            unlisted=unlisted(node, self._rules[kind]),
        )

    def _inner(self, graph: FileGraph) -> InnerGraph:
        declared = tuple(map(_declared, graph.proto.output))
        inputs = tuple(name for name in graph.inputs if name not in graph.weights)
        ranks = [len(x.type.tensor_type.shape.dim) for x in graph.proto.input]
        vectors = tuple(x for x, rank in zip(graph.inputs, ranks, strict=True) if rank == 1)
        return InnerGraph(inputs, tuple(graph.outputs), self.graph(graph), declared, vectors)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        def plain(value: Any) -> Any:
            if isinstance(value, bytes):
                return value.decode(errors="replace")
            if isinstance(value, onnx.TensorProto):
                return self._weights.read(value, value.name or attribute.name)
            return tuple(map(plain, value)) if isinstance(value, Sequence) else value

        try:
            return plain(onnx.helper.get_attribute_value(attribute))
        except ValueError as error:
            raise ModelError(f'the attribute "{attribute.name}" is not valid: {error}') from None

    def _constant(self, node: onnx.NodeProto) -> Array:
        kinds, attribute = onnx.AttributeProto, node.attribute[0]
        value = self._attribute(attribute)
        if attribute.type in (kinds.FLOAT, kinds.FLOATS):
            return np.array(value, np.float32)
        if attribute.type in (kinds.INT, kinds.INTS):
            return np.array(value, np.int64)
        if attribute.type != kinds.TENSOR:
            raise UnsupportedError(
                f'the constant "{node.output[0]}" is not a dense tensor of numbers'
            )
        return np.asarray(value)


class _NarrowIntegers:
    """Integers of 4 and 2 bits are held in bytes. Only the file knows that they are narrower."""

    def __init__(self) -> None:
        self._types: dict[str, int] = {}

    def note(self, name: str, element_type: int) -> None:
        if element_type in NARROW_INTEGERS:
            self._types[name] = element_type

    def follow(self, node: FileNode, attributes: Mapping[str, Any]) -> dict[str, int]:
        """The attributes that tell a node's rule of them. A node that would be wrong is refused."""
        op_type, added = node.proto.op_type, {}
        narrow = next((self._types[x] for x in node.proto.input if x in self._types), 0)
        if op_type == "QuantizeLinear":
            added["output_dtype"] = narrow = narrow or attributes.get("output_dtype", 0)
        elif op_type in _READING:
            return {"is_unpacked": 1} if narrow else {}
        elif narrow and op_type not in _MOVING:
            name = onnx.TensorProto.DataType.Name(narrow)
            raise UnsupportedError(f"{node.label} is not supported on {name}")
        for output in node.proto.output:
            self.note(output, narrow)
        for results in (graph.outputs[op_type == "Loop" :] for graph in node.graphs.values()):
            for result, output in zip(results, node.proto.output, strict=False):
                self.note(output, self._types.get(result, 0))
        return added


def _declared(value: onnx.ValueInfoProto) -> Field | None:
    with suppress(HalError):
        return field_of(value)
    return None
