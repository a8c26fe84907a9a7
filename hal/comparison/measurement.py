"""How far one tensor is from what it should be, and where."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from hal.base import Array
from hal.graph import Origin
from hal.symbolic.integers import ceil_div
from hal.terminal.text import plain
from hal.validation.expectation import Expectation, gaps
from hal.validation.experiment import worst_index

_MAP_CELLS = 64  # Along an axis, at most.


class Side(NamedTuple):
    """A result, and what computed it."""

    device: str
    kernel: str
    values: Array


@dataclass(frozen=True)
class ErrorMap:
    """The worst excess in each cell of a grid over two neighbouring axes of a tensor."""

    first_axis: int
    extents: tuple[int, ...]
    cells: Array

    @classmethod
    def of(cls, excess: Array, first_axis: int) -> Self:
        others = set(range(excess.ndim)) - {first_axis, first_axis + 1}
        cells = plane = excess.max(axis=tuple(others))
        for axis, extent in enumerate(plane.shape):
            starts = range(0, extent, ceil_div(extent, _MAP_CELLS))
            cells = np.maximum.reduceat(cells, starts, axis=axis)
        return cls(first_axis, plane.shape, cells)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A node's output beside the baseline's, or a step of a fused plan beside the exact result.

    With `rewrites`, it is the step's exact result beside that of the plain graph.
    """

    label: str
    """Such as `node "conv1" (Conv)`."""
    nodes: tuple[str, ...]
    """The names of the nodes that it covers."""
    node_numbers: tuple[int, ...]
    """The nodes' places in the model's file, counted from 0."""
    is_fused: bool
    shape: tuple[int, ...]
    device: str
    kernel: str
    baseline: str
    baseline_kernel: str
    excess: float
    """The largest ratio of a difference to its tolerance. Above 1 is a fault."""
    index: tuple[int, ...]
    """The index of the largest excess. The next four fields are the figures there."""
    value: float
    baseline_value: float
    exact: float
    tolerance: float
    error: float
    """The largest difference, as a fraction of the largest value."""
    drift: float | None
    """`error` when each side has run all earlier nodes itself. None for a fused step."""
    maps: tuple[ErrorMap, ...] = field(repr=False, compare=False)
    rewrites: tuple[str, ...] = ()
    """The names of the rewrites that made the step."""

    @property
    def is_fault(self) -> bool:
        return self.excess > 1

    @property
    def suspect(self) -> str:
        """The side that is further from the exact value."""
        ours, theirs = (gaps(x, self.exact) for x in (self.value, self.baseline_value))
        return self.baseline if theirs > ours else self.device

    def __str__(self) -> str:
        return plain(
            f"{self.label}: at {list(self.index)}, {self.device} ({self.kernel}) has "
            f"{self.value:.9g} and {self.baseline} ({self.baseline_kernel}) has "
            f"{self.baseline_value:.9g}; the tolerance is {self.tolerance:.2g}"
        )


def measure(
    nodes: Sequence[Origin],
    expected: Expectation,
    ours: Side,
    theirs: Side,
    *,
    drift: float | None = None,
    rewrites: tuple[str, ...] = (),
) -> Measurement:
    """The tensors must have elements."""
    excess = expected.excess(ours.values, theirs.values)
    at, planes = worst_index(excess), np.atleast_2d(excess)
    first_axes = dict.fromkeys([planes.ndim - 2, 0])
    return Measurement(
        label=" + ".join(node.label for node in nodes) or "the model's output",
        nodes=tuple(node.name for node in nodes),
        node_numbers=tuple(node.number for node in nodes),
        is_fused=drift is None,
        shape=excess.shape,
        device=ours.device,
        kernel=ours.kernel,
        baseline=theirs.device,
        baseline_kernel=theirs.kernel,
        excess=excess[at].item(),
        index=at,
        value=ours.values[at].item(),
        baseline_value=theirs.values[at].item(),
        exact=expected.exact[at].item(),
        tolerance=expected.tolerance[at].item(),
        error=distance(ours.values, theirs.values),
        drift=drift,
        maps=tuple(ErrorMap.of(planes, axis) for axis in first_axes),
        rewrites=rewrites,
    )


def distance(ours: Array, theirs: Array) -> float:
    """The largest difference, as a fraction of the largest finite value of the second."""
    largest = np.abs(theirs[np.isfinite(theirs)], dtype=float).max(initial=0)
    return float(gaps(ours, theirs).max(initial=0) / (largest or 1))
