"""A model as it was imported, and what a caller may feed it."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hal.core.caching import cached_property
from hal.core.dtypes import Array, Precision, as_array
from hal.core.errors import ArgumentError
from hal.core.layout import Layout
from hal.core.numbers import as_numbers, has_no_dtype
from hal.core.onnx_rule import OnnxRule
from hal.core.symbol import Symbol
from hal.core.tensor import Tensor
from hal.graph.graph import Origin
from hal.graph.precision import MixedPrecision
from hal.importer.field import Field
from hal.ops.plugin import hal_operators


@dataclass(frozen=True, eq=False)
class Node(Origin):
    rule: OnnxRule
    opset: int
    attributes: Mapping[str, Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    serialized: bytes
    """Its `NodeProto`. The object itself would keep the whole file in memory."""

    @property
    def graphs(self) -> list[InnerGraph]:
        return [one for one in self.attributes.values() if type(one) is InnerGraph]

    @property
    def captures(self) -> tuple[str, ...]:
        """What its graphs read from outside, constants included."""
        return tuple(dict.fromkeys(name for graph in self.graphs for name in graph.captures))

    @property
    def reads(self) -> tuple[str, ...]:
        return (*filter(None, self.inputs), *self.captures)

    @property
    def names(self) -> tuple[str, ...]:
        """Its outputs, and the tensors inside its graphs."""
        return (*filter(None, self.outputs), *(x for graph in self.graphs for x in graph.names))


@dataclass(frozen=True, eq=False)
class InnerGraph:
    """A branch, or a loop's body. Its constants are among the model's."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    declared: tuple[Field | None, ...]
    """The outputs' types, where the file has them."""
    vectors: tuple[str, ...] = ()
    """The inputs that are declared with one axis, as a loop's counter may be."""

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys((*self.inputs, *(name for one in self.nodes for name in one.names)))

    @cached_property
    def captures(self) -> list[str]:
        read = (*(name for node in self.nodes for name in node.reads), *self.outputs)
        return [name for name in dict.fromkeys(read) if name not in self.names]


def every_node(nodes: Iterable[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        for graph in node.graphs:
            yield from every_node(graph.nodes)


@dataclass(frozen=True)
class Model:
    name: str
    inputs: tuple[Field, ...]
    overridable: tuple[Field, ...]
    """Inputs that the caller may leave out, such as stored weights."""
    outputs: tuple[Field, ...]
    constants: Mapping[str, Symbol]
    nodes: tuple[Node, ...]
    """In an order in which each can run."""
    precision: Precision = "float32"
    """What its plans may compute float32 in."""
    files: tuple[Path, ...] = ()
    """Those that it was read from."""
    keep_float32: tuple[str, ...] = ()
    """Nodes, each by its name or by an output's."""

    @cached_property
    def mixed_precision(self) -> MixedPrecision:
        nodes = list(every_node(self.nodes)) if self.keep_float32 else []
        numbers = {name: node.number for node in nodes for name in node.outputs if name}
        numbers |= {node.name: node.number for node in nodes if node.name}
        for name in self.keep_float32:
            _check_name("node", name, numbers)
        return MixedPrecision(self.precision, frozenset(numbers[x] for x in self.keep_float32))

    @cached_property
    def feedable(self) -> Mapping[str, Field]:
        """Every input that a caller may give, by name."""
        return {field.name: field for field in (*self.inputs, *self.overridable)}

    @cached_property
    def takes_symbolic_extents(self) -> bool:
        """A plugin's rules were promised plain integers."""
        own = set(map(id, hal_operators()))
        return all(id(node.rule) in own for node in every_node(self.nodes))

    def checked_feeds(self, inputs: Mapping[str, Any]) -> dict[str, Array | Tensor]:
        """What a caller passed, as arrays or tensors that fit the model's inputs."""
        feeds, names = self.checked_values(inputs), [field.name for field in self.inputs]
        if missing := [name for name in names if name not in feeds]:
            raise ArgumentError(f"the input {missing[0]!r} is missing; the model takes {names}")
        return feeds

    def checked_values(self, inputs: Mapping[str, Any]) -> dict[str, Array | Tensor]:
        """The same, for any number of the inputs."""
        names = [field.name for field in self.inputs]
        if not isinstance(inputs, Mapping):
            raise ArgumentError(f"the model takes a dict with the inputs {names}")
        if unknown := [name for name in inputs if name not in self.feedable]:
            raise ArgumentError(f"the model has no input {unknown[0]!r}; it takes {names}")
        return {name: _feed_for(self.feedable[name], value) for name, value in inputs.items()}

    def input_layouts(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, Layout]:
        """Those of the inputs, in order. `shapes` must give each that is dynamic."""
        names, layouts = [field.name for field in self.inputs], {}
        if not isinstance(shapes, Mapping) or any(name not in names for name in shapes):
            raise ArgumentError(f"shapes is a dict keyed by the inputs {names}, not {shapes!r}")
        for field in self.inputs:
            if (shape := shapes.get(field.name, field.fixed_shape)) is None:
                raise ArgumentError(
                    f'the input "{field.name}" has a dynamic shape; '
                    f'give it with shapes={{"{field.name}": (...)}}'
                )
            layouts[field.name] = layout = Layout.dense(shape, field.dtype)
            field.check(layout.shape, layout.dtype)
        return layouts

    def declared(self, name: str) -> Field | None:
        fields = (*self.inputs, *self.overridable, *self.outputs)
        return next((field for field in fields if field.name == name), None)

    def nodes_behind(self, *names: str) -> list[Node]:
        """Those that some tensors are computed by, in order."""
        needed, nodes = set(names), []
        for node in reversed(self.nodes):
            if needed.intersection(node.names):
                needed.update(node.reads)
                nodes.append(node)
        return nodes[::-1]

    def check_outputs(self, names: Sequence[str]) -> None:
        known = [field.name for field in self.outputs]
        if isinstance(names, str) or not all(name in known for name in names):
            raise ArgumentError(f"outputs is a list of some of {known}, not {names!r}")

    def check_tensor_name(self, name: str) -> None:
        made = [one for node in self.nodes for one in node.names]
        _check_name("tensor", name, [*self.feedable, *self.constants, *made])


def _check_name(kind: str, name: str, names: Collection[str]) -> None:
    if name not in names:
        nearest = difflib.get_close_matches(str(name), list(dict.fromkeys(names)))
        hint = f"; the nearest are {nearest}" if nearest else ""
        raise ArgumentError(f"the model has no {kind} {name!r}{hint}")


def _feed_for(field: Field, value: Any) -> Array | Tensor:
    if has_no_dtype(value):
        value = as_numbers(value, field.dtype, f'the values of input "{field.name}"')
    feed = value if isinstance(value, Tensor) else as_array(value)
    if not isinstance(feed, Tensor) and feed.dtype.name in ("int4", "uint4", "int2", "uint2"):
        feed = feed.astype(np.uint8 if "u" in feed.dtype.name else np.int8)
    field.check(feed.shape, feed.dtype)
    return feed
