"""Winograd's convolution, which takes fewer multiplications for 3x3 filters.

A tile of outputs needs a patch of inputs that is two pixels wider. Both that patch and the filter
are transformed to as many *planes* as it has pixels. In each plane the sum over the channels is a
matrix product, and a last transform turns the planes into the tile.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hal.base import HALVES, Array, compute_type
from hal.core import Candidate, Kernel, Problem, Tensor, Window
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.text import read_source
from hal.ops.convolution import Conv2d
from hal.plugin.config import flag
from hal.symbolic.extent import computed
from hal.symbolic.integers import ceil_div
from hal.tuned.conditions import needs_elements
from hal.tuned.learnt import are_learnt
from hal.tuned.operands import Operands
from hal.tuned.packing import packed_once

# Beside infinity. For tiles of 4 these lose a quarter as much to rounding as the usual 1 and 2,
# and are as exact in binary. winograd.h has them too.
_POINTS = {2: (0, 1, -1), 4: (0, 0.75, -0.75, 1.5, -1.5)}
# Fewer would not repay the transforms, nor keep their rounding within a plain sum's tolerance.
_FEWEST_CHANNELS = 16
# Reading a weight from memory takes as long as this many multiplications by it.
_READING = 24
_CACHED_WEIGHTS = 1 << 16  # As many stay in cache, even when they are transformed.


@dataclass(frozen=True)
class Winograd:
    """F(m x m, 3x3), whose tiles have a side of `square`."""

    square: Literal[2, 4]

    @property
    def planes(self) -> int:
        return (self.square + 2) ** 2

    def header(self, lanes: str, *, has_filters: bool = True) -> str:
        """winograd.h for values of this C type, and sum_directly.h, which needs the filters."""
        files = ["source/winograd.h", *["source/sum_directly.h"] * has_filters]
        text = read_source("hal.tuned", *files)
        return f"#define SQUARE {self.square}\ntypedef {lanes} lanes;\n{text}"

    def candidate(
        self, build: Callable[[Problem[Conv2d]], Kernel], priority: int, prefix: str = ""
    ) -> Candidate:
        """A fusing kernel of this method, to be chosen where the method pays."""
        return Candidate(
            operator="conv2d",
            name=f"{prefix}winograd{self.square}",
            algorithm="winograd",
            priority=priority,
            build=build,
            declines=self._declines,
            suits=self._suits,
            fuses=True,
            error_reach=self.square + 1,  # The transforms mix all of a patch into each output.
        )

    def _declines(self, problem: Problem[Conv2d]) -> str | None:
        w, operator = problem.inputs[1], problem.operator
        geometry = operator.geometry(w.shape)
        if (geometry.size, geometry.stride, geometry.dilation) != ((3, 3), (1, 1), (1, 1)):
            return "it is not a 3x3 filter without stride or dilation"
        if operator.groups > 1 or w.shape[1] < _FEWEST_CHANNELS:
            return f"it is not one group of {_FEWEST_CHANNELS} channels or more"
        return needs_elements(problem)

    def _suits(self, problem: Problem[Conv2d]) -> bool:
        """Whether this tile is the cheapest way for filters that its rounding cannot harm.

        The batch has no say, so that an image's bits do not depend on it.
        """
        w, (height, width) = problem.inputs[1], problem.out.shape[2:]
        # A GPU would have to keep such filters at eight times their size.
        if self._declines(problem) or (w.dtype in HALVES and problem.device.info.is_gpu):
            return False

        reading = _READING if w.size > _CACHED_WEIGHTS else 1
        merits = {side: _merit(side, height, width, reading) for side in (1, *_POINTS)}
        return computed(max, *merits.values()) == merits[self.square] and may_transform(w)

    def pack(self, problem: Problem[Conv2d], panel: int) -> Operands:
        """`x` and `w` are as given, and `packed` is (panels, planes, channels, panel)."""
        x, w, *_ = problem.inputs
        packed, packing = packed_once(w, (self, panel), lambda: self._packer(w, panel))
        return Operands({"x": x, "w": w, "packed": packed}, packing)

    def _packer(self, w: Tensor, panel: int) -> Kernel:
        (filters, channels, *_), real = w.shape, compute_type([w.dtype])
        shares = w.device.tensor(self._shares().astype(real))
        out = w.device.empty((ceil_div(filters, panel), self.planes, channels, panel), real)
        text, strip = read_source("hal.tuned", "source/winograd_filters.c"), math.gcd(panel, 16)
        return SourceKernel(
            Source(text, "winograd_filters", {"STRIP": strip}),
            Binding(inputs={"w": w, "shares": shares}, outputs={"out": out}, may_narrow=True),
            loops=lambda _: Window.over((len(out), channels, panel // strip)),
        )

    def _shares(self) -> Array:
        """A filter's polynomial at each point, over the divisor of that point's Lagrange basis."""
        points = _POINTS[self.square]
        divisors = [math.prod(one - other for other in points if other != one) for one in points]
        return np.vstack([np.vander(points, 3, increasing=True) / np.c_[divisors], (0, 0, 1)])


def may_transform(w: Tensor) -> bool:
    return flag("HAL_WINOGRAD", default=True) and are_learnt(w)


def _merit(side: int, height: int, width: int, reading: int) -> int:
    """Greatest for the tile that costs least, and of two that cost the same for the smaller."""
    tiles = ceil_div(height, side) * ceil_div(width, side)
    return -4 * (side + 2) ** 2 * computed(max, tiles, reading) - side


WINOGRAD = (Winograd(2), Winograd(4))
