"""Steps that one loop nest can compute, with every tensor as a view over that index space."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from hal.base import cached_property
from hal.core import Layout, Shape
from hal.graph import Step, Storage, Symbol
from hal.ops.reduction import Reduction
from hal.symbolic.expression import memoized

_Source: TypeAlias = tuple[int, int] | None
"""A new axis's old one, and how many old steps one new step is. None if there is none."""


class Member(NamedTuple):
    position: int
    step: Step
    inputs: tuple[Symbol, ...]
    output: Symbol
    """Views with the region's shape. What does not vary along an axis has a stride of 0 there."""


@dataclass(frozen=True, eq=False)
class Region:
    shape: Shape
    """No extent is 0 or 1."""
    reduced: frozenset[int]
    members: tuple[Member, ...]

    @classmethod
    def of(cls, position: int, step: Step) -> Region:
        """The region of one elementwise step or reduction that has elements."""
        (output,), operator = step.outputs, step.operator
        is_reduction = isinstance(operator, Reduction)
        shape = step.inputs[0].shape if is_reduction else output.shape
        reduced = operator.reduced(len(shape)) if isinstance(operator, Reduction) else ()
        long, sources = _long_axes(shape)
        *inputs, output = [
            Symbol(x.storage, _spread(x.layout, shape, long, sources))
            for x in (*step.inputs, output)
        ]
        axes = frozenset(k for k, (axis, _) in enumerate(sources) if axis in reduced)
        return cls(long, axes, (Member(position, step, tuple(inputs), output),))

    @cached_property
    def symbols(self) -> list[Symbol]:
        return [x for member in self.members for x in (*member.inputs, member.output)]

    def over(self, shape: Sequence[int], sources: Sequence[_Source]) -> Region:
        """The same work in another index space."""
        shape, sources = tuple(shape), tuple(sources)

        def moved(x: Symbol) -> Symbol:
            return Symbol(x.storage, _moved(x.layout, shape, sources))

        reduced = frozenset(k for k, one in enumerate(sources) if one and one[0] in self.reduced)
        members = tuple(
            Member(one.position, one.step, tuple(map(moved, one.inputs)), moved(one.output))
            for one in self.members
        )
        return Region(shape, reduced, members)

    def joined(self, other: Region) -> Region | None:
        """Both regions in one loop nest, in which a shared tensor is read where it is written."""
        theirs = {x.storage: x for x in other.symbols}
        shared = {x.storage: (x, theirs[x.storage]) for x in self.symbols if x.storage in theirs}
        for ours, own in shared.values():
            is_aligned = ours.layout is own.layout and all(own.layout.element_strides)
            pair = (self, other)
            aligned = pair if is_aligned else _aligned(pair, (ours.layout, own.layout))
            if aligned and (whole := _union(*aligned)):
                return whole
        return None

    def is_of_row(self, x: Symbol) -> bool:
        """Whether a view has one value for each row."""
        strides = x.layout.element_strides
        return bool(self.reduced) and not any(strides[axis] for axis in self.reduced)

    def coalesced(self) -> Region:
        """The region with its axes in memory order, and as few of them as its tensors allow."""
        outputs = [one.output for one in self.members[::-1] if not self.is_of_row(one.output)]
        inputs = [x for x in self.symbols if not x.layout.may_repeat] if not outputs else []
        lead = next(iter([*outputs, *inputs, *self.symbols]))
        every = {x.layout.element_strides for x in self.symbols}
        shape, axes = list[int](), list[int]()
        for axis in lead.layout.order:
            extent = self.shape[axis]
            if (
                axes
                and (axes[-1] in self.reduced) == (axis in self.reduced)
                and all(strides[axes[-1]] == strides[axis] * extent for strides in every)
            ):
                extent *= shape.pop()
                axes.pop()
            shape.append(extent)
            axes.append(axis)
        return self.over(shape, [(axis, 1) for axis in axes])


@memoized
def _long_axes(shape: Shape) -> tuple[Shape, tuple[tuple[int, int], ...]]:
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    return tuple(shape[axis] for axis in axes), tuple((axis, 1) for axis in axes)


@memoized
def _spread(layout: Layout, whole: Shape, shape: Shape, sources: tuple[_Source, ...]) -> Layout:
    return _moved(layout.broadcast(whole), shape, sources)


@memoized
def _moved(layout: Layout, shape: Shape, sources: tuple[_Source, ...]) -> Layout:
    old = layout.element_strides
    strides = tuple([old[one[0]] * one[1] if one else 0 for one in sources])
    return _canonical(Layout(shape, layout.dtype, strides, layout.offset))


@memoized
def _canonical(layout: Layout) -> Layout:
    """A normal form, in which views that are equal at all sizes are one object."""
    return layout


def _aligned(regions: Sequence[Region], layouts: Sequence[Layout]) -> list[Region] | None:
    """The regions in the index space in which two views of one storage become the same."""
    if layouts[0].offset != layouts[1].offset:
        return None
    if (axes := _refined(*map(_dense_axes, layouts))) is None:
        return None
    for side, (region, layout) in enumerate(zip(regions, layouts, strict=True)):
        # A view that has one value for each row lends the row's axes to the other side.
        if repeated := {k for k, stride in enumerate(layout.element_strides) if not stride}:
            other, strides = regions[1 - side], layouts[1 - side].element_strides
            if repeated != region.reduced or other.reduced or not all(strides):
                return None
            for axis in sorted(repeated):
                pair = [(axis, 1), None]
                axes.append((region.shape[axis], pair[::-1] if side else pair))
    shape = [extent for extent, _ in axes]
    return [one.over(shape, [pair[side] for _, pair in axes]) for side, one in enumerate(regions)]


def _dense_axes(layout: Layout) -> list[tuple[int, int]] | None:
    """The axes that it varies along and their extents, slowest first, if it leaves no gap."""
    axes, stride = [], 1
    for axis in layout.order[::-1]:
        if own := layout.element_strides[axis]:
            if own != stride:
                return None
            axes.append((axis, layout.shape[axis]))
            stride *= layout.shape[axis]
    return axes[::-1]


def _refined(
    first: list[tuple[int, int]] | None, second: list[tuple[int, int]] | None
) -> list[tuple[int, list[_Source]]] | None:
    """The fewest axes of which each side's are products, with their source on each side."""
    if first is None or second is None:
        return None
    sides, taken, axes = (first, second), [1, 1], list[tuple[int, list[_Source]]]()
    while first and second:
        left = [side[-1][1] // done for side, done in zip(sides, taken, strict=True)]
        extent = next((a for a, b in (left, left[::-1]) if not b % a), None)
        if extent is None:
            return None
        axes.append((extent, [(s[-1][0], done) for s, done in zip(sides, taken, strict=True)]))
        for k, side in enumerate(sides):
            taken[k] *= extent
            if left[k] == extent:
                taken[k] = 1
                side.pop()
    return None if first or second else axes[::-1]


def _union(first: Region, second: Region) -> Region | None:
    """Both regions as one, if each point finds its own values in what the others have written."""
    if first.reduced and second.reduced and first.reduced != second.reduced:
        return None
    members = tuple(sorted(first.members + second.members, key=lambda one: one.position))
    whole = Region(first.shape, first.reduced | second.reduced, members)
    written: dict[Storage, Layout] = {}
    for member in members:
        for x in member.inputs:
            if (stored := written.get(x.storage, x.layout)) is not x.layout and stored != x.layout:
                return None
        # What is only repeated along a row would pass for a value of the row.
        is_repeated = whole.reduced and all(map(whole.is_of_row, member.inputs))
        if is_repeated and not whole.is_of_row(member.output):
            return None
        written[member.output.storage] = member.output.layout
    return whole
