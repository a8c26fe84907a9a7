"""The arguments of one call of a user's function."""

from collections.abc import Collection
from typing import Any

from hal.core import Tensor
from hal.symbolic.scalar import NUMPY_NUMBERS
from hal.tracer.holders import Entries, Holder, Items
from hal.tracer.surroundings import Surroundings
from hal.tracer.trees import children, flatten, nodes

SYMBOLIC = NUMPY_NUMBERS | {float}
"""The types of the arguments whose values need no new trace."""


class Arguments:
    """A call's arguments as leaves. A container in `whole` is one leaf, of the surroundings."""

    def __init__(self, tree: Any, whole: Collection[int] = ()) -> None:
        """`tree` is the positional arguments and the keywords."""
        self.tree, self.whole, self.leaves = tree, whole, list[Any]()
        self.structure = flatten(self.tree, self.leaves, whole)
        self.given = [x if _is_operand(x) else None for x in self.leaves]
        """The tensors and the floats, in their places."""

    def nodes(self) -> list[Any]:
        parts = (*self.tree[0], *self.tree[1].values())
        return [node for part in parts for node in nodes(part, self.whole)]

    def assignable(self) -> tuple[list[Holder], list[Any]]:
        """The holders of the mutable containers among the arguments, and all of their objects."""
        own = self.nodes()
        mutable = [
            x for x in own if id(x) not in self.whole and children(x) and not isinstance(x, tuple)
        ]
        return [Items(x) if isinstance(x, list) else Entries(x) for x in mutable], own

    def roots(self) -> list[Any]:
        """The walk's start: all leaves but tensors and floats, and containers' types and keys."""
        roots = [x for x in self.leaves if not _is_operand(x)]
        for node in self.nodes():
            if id(node) not in self.whole and (parts := children(node)):
                roots += (type(node), *parts[0])
        return roots

    def twins(self, surroundings: Surroundings) -> tuple[int | None, ...]:
        """For each leaf that is the same tensor as an earlier one, the earlier one's position.

        A tensor that is also in the surroundings has its position there, as a negative number.
        """
        first = {key: ~position for key, position in surroundings.positions.items()}
        twins = []
        for position, x in enumerate(self.leaves):
            earliest = first.setdefault(id(x), position) if isinstance(x, Tensor) else position
            twins.append(None if earliest == position else earliest)
        return tuple(twins)


def _is_operand(leaf: object) -> bool:
    return isinstance(leaf, Tensor) or type(leaf) in SYMBOLIC
