"""Refusing the attributes that a node's rule does not know, since any may change a result."""

import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import onnx

from hal.base import UnsupportedError
from hal.graph import OnnxRule
from hal.onnx.unfolding import FileNode

NEWEST_STUDIED = 29
"""The last opset whose schemas the rules were written against."""


def unlisted(node: FileNode, rule: OnnxRule) -> frozenset[str]:
    """The attributes that the rule has to show that it knows, by reading them."""
    names = {one.name for one in node.proto.attribute} - _in_schemas(rule.domain, rule.op_type)
    names = {name for name in names if not name.startswith("__")}  # ONNX leaves those to tools.
    if rule.attributes is None:
        return frozenset(names)
    refuse(names.difference(rule.attributes), f"{node.label}: ")
    return frozenset()


def refuse(names: Collection[str], prefix: str = "") -> None:
    if names:
        listed = ", ".join(f'"{name}"' for name in sorted(names))
        subject = f"attributes {listed} are" if len(names) > 1 else f"attribute {listed} is"
        raise UnsupportedError(f"{prefix}its {subject} not supported")


class Watched(Mapping[str, Any]):
    """Attributes that tell which of some have not been read."""

    def __init__(self, attributes: Mapping[str, Any], names: Iterable[str]) -> None:
        self._attributes, self.unread = attributes, set(names)

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return self._attributes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)


@functools.cache
def _in_schemas(domain: str, op_type: str) -> frozenset[str]:
    """The attributes in any version of an operator's schema. The checker holds a node to one."""
    names, version = set[str](), NEWEST_STUDIED
    while onnx.defs.has(op_type, version, domain):
        schema = onnx.defs.get_schema(op_type, version, domain)
        names.update(schema.attributes)
        version = schema.since_version - 1
    return frozenset(names)
