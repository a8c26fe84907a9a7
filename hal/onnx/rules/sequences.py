"""ONNX's sequences and optionals. A sequence is a list of symbols, and an empty optional None."""

import itertools
from typing import Any

import numpy as np

from hal.base import BoundsError, ModelError, ShapeError
from hal.graph import OnnxNode, OnnxRule, Symbol
from hal.ops.algebra import Expr
from hal.ops.movement import joined
from hal.symbolic.integers import as_axis

_LONGEST_SPLIT = 100_000


def _items(node: OnnxNode) -> list[Symbol]:
    if not isinstance(items := node.input(0), list):
        raise ModelError("its first input must be a sequence")
    return list(items)


def _position(node: OnnxNode, number: int, last: int) -> int:
    """The position in an input, which may count from the end, or `last` if that is omitted."""
    position = last if node.optional(number) is None else int(node.known(number).item())
    if not -(length := len(_items(node))) <= position <= last or last < 0:
        raise BoundsError(f"position {position} is out of range for a sequence of {length}")
    return position


def _at(node: OnnxNode) -> Symbol:
    return (items := _items(node))[_position(node, 1, len(items) - 1)]


def _insert(node: OnnxNode) -> list[Symbol]:
    (items := _items(node)).insert(_position(node, 2, len(items)), node.input(1))
    return items


def _erase(node: OnnxNode) -> list[Symbol]:
    (items := _items(node)).pop(_position(node, 1, len(items) - 1))
    return items


def _concatenate(node: OnnxNode) -> Symbol:
    if not (items := _items(node)):
        raise ShapeError("the sequence is empty")
    is_stack = bool(node.attributes.get("new_axis"))
    axis = as_axis(node.attributes["axis"], items[0].ndim + is_stack)
    parts = [x[(*[slice(None)] * axis, None)] for x in items] if is_stack else items
    return joined(parts, axis, node.apply)


def _split(node: OnnxNode) -> list[Symbol]:
    x, split = Expr(node.graph, node.input(0)), node.optional(1)
    axis = as_axis(node.attributes.get("axis", 0), x.ndim)
    extent, sizes = x.shape[axis], node.integers("split", 1)
    if split is None or not split.ndim:
        (each,) = sizes or (1,)
        if each < 1 or extent // each > _LONGEST_SPLIT:
            raise ShapeError(f"axis {axis} of {x.shape} cannot be split into parts of {each}")
        if split is None and not node.attributes.get("keepdims", 1):
            return [x.along(axis, k).symbol for k in range(extent)]
        return [x.along(axis, slice(k, k + each)).symbol for k in range(0, extent, each)]
    if sizes is None or sum(sizes) != extent or min(sizes, default=0) < 0:
        raise ShapeError(f"axis {axis} of {x.shape} cannot be split into parts of {sizes}")
    return [part.symbol for part in x.split(*sizes, axis=axis)]


_LOWERINGS: dict[str, Any] = {
    "ConcatFromSequence": _concatenate,
    "SequenceAt": _at,
    "SequenceConstruct": lambda node: node.every,
    "SequenceEmpty": lambda node: [],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda node: Symbol.constant(np.int64(len(_items(node)))),
    "SplitToSequence": _split,
}
_PASSING: dict[str, Any] = {
    "Identity": lambda node: node.optional(0),
    "Optional": lambda node: node.optional(0),
    "OptionalGetElement": lambda node: node.input(0),
    "OptionalHasElement": lambda node: Symbol.constant(node.optional(0) is not None),
}
ON_SEQUENCES = list(itertools.starmap(OnnxRule, _LOWERINGS.items()))
ON_ANYTHING = list(itertools.starmap(OnnxRule, _PASSING.items()))
"""The rules that do not look inside their input."""
IDENTITY = ON_ANYTHING[0]
