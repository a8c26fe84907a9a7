"""What a model may ask for. It is untrusted, and a few bytes can describe any amount of work."""

import math
from collections.abc import Iterable, Sequence

from hal.base import UnsupportedError
from hal.graph.symbol import Symbol
from hal.symbolic.expression import hint
from hal.symbolic.extent import at_most

MOST_FILE_BYTES = 2**31 - 1  # Protobuf's.
MOST_NODES = 100_000
MOST_NAMES = 1_000_000
"""The inputs and outputs of the graph and of all its nodes, and its weights."""
MOST_AXES = 16  # Some rules double them, and NumPy broadcasts no more than 32.
MOST_ELEMENTS = 2**36
MOST_SEGMENTS = 1000
MOST_NESTING = 64
"""Of graphs in nodes, and of calls in local functions."""
MOST_REREADS = 8
"""How many times over the weights may read a file of external data."""

_FOLDING_FLOOR, _FOLDING_PASSES = 2**28, 64


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnsupportedError(f"the model has {count:,} {what}; the limit is {limit:,}")


def check_shape(shape: Sequence[int], owner: str) -> None:
    if len(shape) > MOST_AXES:
        raise UnsupportedError(f"{owner} has {len(shape):,} axes; the limit is {MOST_AXES}")
    if not at_most(volume(shape), MOST_ELEMENTS):
        raise UnsupportedError(
            f"{owner} has shape {tuple(shape)}; the limit is {MOST_ELEMENTS:,} elements"
        )


def volume(shape: Iterable[int]) -> int:
    """The elements, with an empty axis counted as 1: one pad or sum would bring the others back."""
    return math.prod(max(extent, 1) for extent in shape)


def stored_elements(symbols: Iterable[Symbol]) -> int:
    """Those that the constants among `symbols` really hold, however large their views are."""
    storages = {symbol.storage for symbol in symbols}
    return sum(one.contents.size for one in storages if one.contents is not None)


class FoldingBudget:
    """The elements that computing a plan's constants may read and write."""

    def __init__(self, weights: Iterable[Symbol]) -> None:
        self._limit = self._left = _FOLDING_FLOOR + _FOLDING_PASSES * stored_elements(weights)

    def spend(self, elements: int) -> None:
        """Raise before the work is done, if it is too much.

        Other sizes are held to the limit one amount at a time. A guard on each sum so far would
        leave a model hundreds.
        """
        self._left -= hint(elements)
        if not at_most(elements, self._limit) or self._left < 0:
            raise UnsupportedError(
                f"computing the model's constants takes more than its limit of {self._limit:,} "
                f"elements; store them as weights, or compute them from an input"
            )
