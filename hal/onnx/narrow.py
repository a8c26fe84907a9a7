"""Integers of 4 and 2 bits, which are held in bytes. Only the file knows that they are narrower."""

from collections.abc import Mapping
from typing import Any

import onnx

from hal.base import UnsupportedError
from hal.graph.onnx_rule import NARROW_INTEGERS
from hal.onnx.unfolding import FileNode

_MOVING = ("Flatten", "Identity", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_READING = ("Cast", "DequantizeLinear", "GatherBlockQuantized", "Shape", "Size")


class NarrowIntegers:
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
        return added
