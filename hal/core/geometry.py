"""Filter geometry: the one place where output sizes are computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from hal.base import ArgumentError, ShapeError
from hal.symbolic.extent import at_most
from hal.symbolic.integers import as_integers, ceil_div

Pair: TypeAlias = int | Sequence[int]
"""One value for both axes, or (height, width)."""

Padding: TypeAlias = int | Sequence[int] | Sequence[Sequence[int]]
"""One value for all sides, (height, width), or ((top, bottom), (left, right))."""

_Arguments: TypeAlias = dict[str, tuple[int, ...]]

# Below this, no product of two values overflows a kernel's 64-bit index.
_LIMIT = 2**31


class Border(NamedTuple):
    """How far a point reads around its own position in the input, in elements."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


@dataclass(frozen=True)
class FilterGeometry:
    """How a filter slides over an image. Each field has one entry for each spatial axis."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    pad_before: tuple[int, ...]
    pad_after: tuple[int, ...]

    @classmethod
    def of(
        cls, kernel_size: Pair, *, stride: Pair = 1, padding: Padding = 0, dilation: Pair = 1
    ) -> FilterGeometry:
        """The geometry over two axes, from any spelling that the operators accept."""
        by_axis = padding if isinstance(padding, Sequence) else as_pair(padding, "padding", 0)
        if len(by_axis) != 2:
            raise ArgumentError(
                f"padding is an int, (height, width) or ((top, bottom), (left, right)), "
                f"not {padding!r}"
            )
        (top, bottom), (left, right) = (as_pair(sides, "padding", 0) for sides in by_axis)
        return cls(
            size=as_pair(kernel_size, "kernel_size", 1),
            stride=as_pair(stride, "stride", 1),
            dilation=as_pair(dilation, "dilation", 1),
            pad_before=(top, left),
            pad_after=(bottom, right),
        )

    def along(self, *axes: int | None) -> FilterGeometry:
        """The geometry over some of the axes. None adds one along which the filter is a point."""

        def picked(values: tuple[int, ...], neutral: int) -> tuple[int, ...]:
            return tuple(neutral if axis is None else values[axis] for axis in axes)

        return FilterGeometry(
            *(picked(values, 1) for values in (self.size, self.stride, self.dilation)),
            *(picked(values, 0) for values in (self.pad_before, self.pad_after)),
        )

    @property
    def span(self) -> tuple[int, ...]:
        """The extent that the dilated filter covers."""
        return tuple((k - 1) * d + 1 for k, d in zip(self.size, self.dilation, strict=True))

    @property
    def padding(self) -> tuple[tuple[int, int], ...]:
        return tuple(zip(self.pad_before, self.pad_after, strict=True))

    @property
    def border(self) -> Border:
        (height, width), (top, left) = self.span, self.pad_before
        return Border(top, max(height - 1 - top, 0), left, max(width - 1 - left, 0))

    @property
    def options(self) -> dict[str, Any]:
        """The geometry under the names that operators take."""
        return {
            "kernel_size": self.size,
            "stride": self.stride,
            "padding": self.padding,
            "dilation": self.dilation,
        }

    @property
    def arguments(self) -> _Arguments:
        """The geometry under the names that kernel source uses."""
        return {
            "filter_size": self.size,
            "stride": self.stride,
            "dilation": self.dilation,
            "pad": self.pad_before,
        }

    def split_arguments(self, *fixed: str) -> tuple[_Arguments, _Arguments]:
        """`arguments` as scalars to pass, and the `fixed` ones as constants to compile in."""
        scalars = self.arguments
        return scalars, {name: scalars.pop(name) for name in fixed}

    def output_size(self, image: Sequence[int], *, ceil_mode: bool = False) -> tuple[int, ...]:
        """The number of filter positions along each axis.

        `ceil_mode` adds a last position that hangs over the padded image, unless it would start
        beyond the image itself.
        """
        sizes = []
        for extent, span, stride, (before, after) in zip(
            image, self.span, self.stride, self.padding, strict=True
        ):
            room = before + extent + after - span
            size = (ceil_div(room, stride) if ceil_mode else room // stride) + 1
            if ceil_mode and (size - 1) * stride >= before + extent:
                size -= 1
            if size < 1:
                raise ShapeError(
                    f"the filter spans {self.span}, more than the image {tuple(image)} "
                    f"with padding {self.padding}"
                )
            sizes.append(size)
        return tuple(sizes)

    def reaching(self, image: Sequence[int], positions: Sequence[int]) -> FilterGeometry:
        """This filter, with as much more padding after the image as the last position needs."""
        axes = zip(image, positions, self.stride, self.span, self.padding, strict=True)
        after = tuple(
            max((count - 1) * stride + span - before - extent, after)
            for extent, count, stride, span, (before, after) in axes
        )
        return replace(self, pad_after=after)

    def padded_to_same(self, image: Sequence[int], *, extra_first: bool = False) -> FilterGeometry:
        """This filter, padded to give ceil(image / stride) positions along each axis."""
        totals = [
            max((ceil_div(extent, stride) - 1) * stride + span - extent, 0)
            for extent, stride, span in zip(image, self.stride, self.span, strict=True)
        ]
        return self.padded_by(totals, extra_first=extra_first)

    def padded_by(self, totals: Sequence[int], *, extra_first: bool = False) -> FilterGeometry:
        """This filter, with a total of padding shared between the two sides of each axis."""
        less = tuple(total // 2 for total in totals)
        more = tuple(total - total // 2 for total in totals)
        before, after = (more, less) if extra_first else (less, more)
        return replace(self, pad_before=before, pad_after=after)


def as_pair(value: Pair, name: str, minimum: int) -> tuple[int, ...]:
    numbers = as_extents(value, name, minimum)
    if len(numbers) not in (1, 2):
        raise ArgumentError(f"{name} takes one value or two, not {value!r}")
    return numbers if len(numbers) == 2 else numbers * 2


def as_extents(values: int | Sequence[int], name: str, minimum: int) -> tuple[int, ...]:
    numbers = as_integers(values, name, minimum)
    if not all(at_most(number, _LIMIT - 1) for number in numbers):
        raise ArgumentError(f"{name} must be below 2^31, not {max(numbers)}")
    return numbers
