"""The terms in which an operator states its tolerance. docs/tolerances.md derives them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hal.base import Array, DType, compute_type, finfo

USUAL_ROUNDINGS = 64
_SUM_MARGIN = 4


@dataclass(frozen=True)
class Rounding:
    """How far rounding may move the elements of one output."""

    exact: Array
    """The reference's result, in float64."""
    dtype: DType
    position: int = 0
    """Which of the operator's outputs it is."""

    @property
    def largest(self) -> float:
        """The largest finite magnitude in the result."""
        return float(np.abs(self.exact[np.isfinite(self.exact)]).max(initial=0))

    @property
    def usual(self) -> Array:
        """The error of a short formula whose terms are all as large as its largest result."""
        return self.computed(self.largest, USUAL_ROUNDINGS)

    def computed(self, magnitude: ArrayLike, roundings: float) -> Array:
        """The error of some roundings, in the compute type, of values of this magnitude."""
        # A device may flush the compute type's subnormals to zero.
        real = np.finfo(compute_type([self.dtype]))
        return np.asarray(roundings * (float(real.eps) / 2 * np.abs(magnitude) + float(real.tiny)))

    def summed(self, magnitude: ArrayLike, length: int) -> Array:
        """The error of a sum in any order, whose terms' absolute values add up to `magnitude`."""
        scattered = self.computed(magnitude, _SUM_MARGIN * math.sqrt(length))
        # Terms of one sign may all be equal, and then their roundings do not cancel.
        one_sided = np.maximum(np.abs(self.exact) - np.divide(magnitude, 2), 0)
        may_overflow = np.greater(magnitude, np.finfo(compute_type([self.dtype])).max)
        return np.where(may_overflow, np.inf, scattered + self.computed(one_sided, length))

    def stored(self, value: ArrayLike) -> Array:
        """The error of rounding a value to the output's dtype."""
        kept = finfo(self.dtype)
        return np.asarray(float(kept.eps) / 2 * np.abs(value) + float(kept.smallest_subnormal))

    def in_total(self, computed: ArrayLike) -> Array:
        """A tolerance with the final store added. NaN and infinity have none."""
        return np.where(np.isfinite(self.exact), self.stored(self.exact) + np.asarray(computed), 0)
