"""The nodes that the host runs between two segments: loops, and work on its sequences."""

import itertools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from hal.base import KEY, Array, CancelledError, HalError, ModelError, ShapeError, UnsupportedError
from hal.base.cancelling import IS_CANCELLED
from hal.builder.constants import Constants
from hal.core import Layout
from hal.graph import Symbol
from hal.onnx.model import InnerGraph, Node
from hal.onnx.rules import random
from hal.onnx.segments import Continuation
from hal.onnx.tracing import Tracer
from hal.symbolic.integers import as_axis

HostValue: TypeAlias = Array | list[Symbol] | None
"""A sequence holds constants."""
_Feeds: TypeAlias = Mapping[str, HostValue]


def run(
    node: Node,
    values: _Feeds,
    call: Callable[[InnerGraph, _Feeds], dict[str, HostValue]],
    describe: Callable[[InnerGraph, _Feeds], dict[str, Layout]],
    constants: Constants,
    wanted: Container[str],
) -> dict[str, HostValue]:
    """Its outputs, and what is `wanted` from inside it. `call` runs a graph on the device."""
    inputs = [values[name] if name else None for name in node.inputs]
    if not node.graphs:
        return dict(zip(node.outputs, _folded(node, inputs, constants), strict=False))
    graphs = _Graphs({x: values[x] for x in node.captures if x in values}, call, describe)
    if len(outputs := _RUNNERS[node.rule.op_type](node, inputs, graphs)) < len(node.outputs):
        raise ModelError(f"it has {len(node.outputs)} outputs, but its graph gives {len(outputs)}")
    inside = {name: x for name, x in graphs.last.items() if name in wanted}
    return inside | dict(zip(node.outputs, outputs, strict=False))


@dataclass
class _Graphs:
    captured: dict[str, Any]
    call: Callable[[InnerGraph, _Feeds], dict[str, HostValue]]
    describe: Callable[[InnerGraph, _Feeds], dict[str, Layout]]
    last: dict[str, HostValue] = field(default_factory=dict)
    """What the last step computed."""

    def step(self, body: InnerGraph, arguments: Sequence[HostValue]) -> list[Any]:
        if IS_CANCELLED.get()():
            raise CancelledError("its worker was cancelled")
        if KEY in (feeds := self._feeds(body, arguments)):
            self.captured[KEY], feeds[KEY] = random.split(self.captured[KEY])
        results = self.call(body, feeds)
        self.last = {name: x for name, x in results.items() if name in body.names}
        return [results[name] for name in body.outputs]

    def none_of(self, body: InnerGraph, arguments: Sequence[HostValue], first: int) -> list[Array]:
        """The stacks of a loop that makes no trip, for the outputs from `first` on."""
        with suppress(HalError):
            layouts = self.describe(body, self._feeds(body, arguments))
            return [
                np.empty((0, *layouts[y].shape), layouts[y].dtype) for y in body.outputs[first:]
            ]
        stacks = []
        for name, declared in zip(body.outputs[first:], body.declared[first:], strict=True):
            if declared is None:
                raise UnsupportedError(f'it makes no trip, and "{name}" has no declared type')
            shape = [one if isinstance(one, int) else 0 for one in declared.shape or ()]
            stacks.append(np.empty((0, *shape), declared.dtype))
        return stacks

    def _feeds(self, body: InnerGraph, arguments: Sequence[HostValue]) -> dict[str, Any]:
        if len(arguments) != len(body.inputs):
            raise ModelError(f"its graph has {len(body.inputs)} inputs, not {len(arguments)}")
        captured = {name: self.captured[name] for name in body.captures if name in self.captured}
        return captured | dict(zip(body.inputs, arguments, strict=True))


def _loop(node: Node, inputs: Sequence[Any], graphs: _Graphs) -> list[Any]:
    (most, condition, *carried), body = [*inputs, None, None][: max(len(inputs), 2)], node.graphs[0]
    condition, count, rows = np.array(True) if condition is None else condition, len(carried), []
    if len(body.outputs) <= count:
        raise ModelError(f"its graph must give a condition, and the {count} values that it carries")

    if most is not None and not isinstance(_one(most), int):
        raise ModelError(f"its count of trips must be an integer, not {most.dtype}")

    def arguments(trip: int) -> list[HostValue]:
        own = zip(body.inputs, (np.int64(trip), _one(condition)), strict=False)
        return [*(np.array(x, ndmin=int(name in body.vectors)) for name, x in own), *carried]

    for trip in itertools.count() if most is None else range(_one(most)):
        if not _one(condition):
            break
        condition, *results = graphs.step(body, arguments(trip))
        carried = results[:count]
        if results[count:]:
            rows.append(results[count:])
    if rows or len(body.outputs) == 1 + count:
        return [*carried, *_stacked(rows)]
    return [*carried, *graphs.none_of(body, arguments(0), 1 + count)]


def _scan(node: Node, inputs: Sequence[Any], graphs: _Graphs) -> list[Any]:
    if node.opset >= 9:
        return _scanned(node, inputs, graphs)
    if inputs[0] is not None:
        raise UnsupportedError("sequence_lens is not supported; upgrade the model to opset 9")
    return _stacked([_scanned(node, row, graphs) for row in _rows(inputs[1:])])


def _scanned(node: Node, inputs: Sequence[Any], graphs: _Graphs) -> list[Any]:
    def option(name: str, number: int) -> int:
        return int([*node.attributes.get(name, ()), *[0] * (number + 1)][number])

    def directed(x: Array, name: str, number: int) -> Array:
        return x[::-1] if option(name, number) else x

    (body,), count = node.graphs, len(inputs) - node.attributes["num_scan_inputs"]
    if not 0 <= count < len(inputs) or not all(isinstance(x, np.ndarray) for x in inputs):
        raise ModelError("it must scan one or more of its inputs, which must all be tensors")
    carried, rows = inputs[:count], []
    directions = "scan_input_directions" if node.opset >= 9 else "directions"
    sources = [
        directed(np.moveaxis(x, as_axis(option("scan_input_axes", k), x.ndim), 0), directions, k)
        for k, x in enumerate(inputs[count:])
    ]
    for items in _rows(sources):
        results = graphs.step(body, [*carried, *items])
        carried = results[:count]
        rows.append(results[count:])
    blanks = [np.zeros(x.shape[1:], x.dtype) for x in sources]
    stacks = _stacked(rows) if rows else graphs.none_of(body, [*carried, *blanks], count)
    placed = (
        np.moveaxis(
            directed(y, "scan_output_directions", k),
            0,
            as_axis(option("scan_output_axes", k), y.ndim),
        )
        for k, y in enumerate(stacks)
    )
    return [*carried, *placed]


def _sequence_map(node: Node, inputs: Sequence[Any], graphs: _Graphs) -> list[Any]:
    if not isinstance(inputs[0], list) or len({len(x) for x in inputs if isinstance(x, list)}) > 1:
        raise ModelError("its first input must be a sequence, and any others must be as long")
    rows = [
        graphs.step(node.graphs[0], [x[k].value if isinstance(x, list) else x for x in inputs])
        for k in range(len(inputs[0]))
    ]
    return [[Symbol.constant(row[k]) for row in rows] for k in range(len(node.graphs[0].outputs))]


_RUNNERS = {"Loop": _loop, "Scan": _scan, "SequenceMap": _sequence_map}


def _folded(node: Node, inputs: Sequence[HostValue], constants: Constants) -> Iterable[HostValue]:
    """The node's own rule, on constants."""
    given = [Symbol.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
    named = {"items": given[0]} if node.rule.op_type == "ConcatFromSequence" else {}
    outputs = Tracer(Continuation((), named, ()), constants).lower(node, given)
    return (y.value if isinstance(y, Symbol) else y for y in outputs)


def _one(value: HostValue) -> Any:
    if not isinstance(value, np.ndarray) or value.size != 1:
        raise ShapeError("a condition and a count of trips must each be one value")
    return value.item()


def _rows(arrays: Sequence[Array]) -> list[list[Array]]:
    if len(lengths := {len(x) for x in arrays}) > 1:
        raise ShapeError(f"its inputs differ in length: {sorted(lengths)}")
    return [[x[k, ...] for x in arrays] for k in range(lengths.pop())]


def _stacked(rows: Sequence[Sequence[Any]]) -> list[Array]:
    columns = list(zip(*rows, strict=True))
    if any(len({getattr(y, "shape", None) for y in column} | {None}) != 2 for column in columns):
        raise ShapeError("an output that it stacks must be a tensor of one shape in every trip")
    return list(map(np.stack, columns))
