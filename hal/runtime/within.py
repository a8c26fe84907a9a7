"""A condition on indices, as data that a compiled model can hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hal.base import Array, BoundsError


@dataclass(frozen=True)
class Within:
    low: int
    end: int
    complaint: str
    """It is formatted with the first value outside, and then with `details`."""
    details: tuple[object, ...]

    def mapped(self, change: Callable[[Any], Any]) -> "Within":
        """With each number changed, as from an extent to its register, or from that to a value."""
        details = (tuple(map(change, x)) if type(x) is tuple else change(x) for x in self.details)
        return Within(change(self.low), change(self.end), self.complaint, tuple(details))

    def __call__(self, values: Array) -> None:
        low, end = int(self.low), int(self.end)
        if not lies_within(values, low, end):
            outside = values[(values < low) | (values >= end)]
            raise BoundsError(self.complaint.format(outside[0], *self.details))


def lies_within(values: Array, low: int, end: int) -> bool:
    # A decoder checks one token at a time, for which NumPy's reductions take far longer.
    if values.size > 256:
        return bool(low <= values.min().item() and values.max().item() < end)
    some = values.ravel().tolist()
    return not some or (low <= min(some) and max(some) < end)
