"""Which elements of an axis each element of the resized axis is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from operator import truediv

import numpy as np

from hal.base import Array
from hal.symbolic.integers import ceil_div

CROPPING = "tf_crop_and_resize"
TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    CROPPING,
)
ROUNDINGS: dict[str, Callable[[int], int]] = {
    "round_prefer_floor": lambda divisor: (divisor - 1) // 2,
    "round_prefer_ceil": lambda divisor: divisor // 2,
    "floor": lambda _: 0,
    "ceil": lambda divisor: divisor - 1,
}
"""What to add to a dividend, so that floor division rounds in this way."""


@dataclass(frozen=True)
class Stretch:
    """An axis before and after. The scale is exact, so that a tie stays a tie."""

    before: int
    after: int
    stated: Fraction | None = None
    """The scale, unless it is the ratio of the two extents."""
    region: tuple[float, float] = (0, 1)

    @property
    def ratio(self) -> tuple[int, int]:
        """The scale's numerator and denominator."""
        if self.stated:
            return self.stated.as_integer_ratio()
        return self.after or 1, self.before or 1

    def line(self, transform: str) -> tuple[int, int, int]:
        """New element `i` lies at `(start + i * step) / divisor` among the old (no crop)."""
        up, down = self.ratio
        if transform in ("align_corners", "pytorch_half_pixel") and self.after == 1:
            return 0, 1, 1
        if transform == "align_corners":
            return 0, self.before - 1, self.after - 1
        start = {"asymmetric": 0, "tf_half_pixel_for_nn": down}.get(transform, down - up)
        if transform == "half_pixel_symmetric":
            start += self.before * up - self.after * down
        return start, 2 * down, 2 * up

    def moves(self, transform: str) -> bool:
        if transform == CROPPING:
            return bool((self.places(transform) != np.arange(self.before)).any())
        start, step, divisor = self.line(transform)
        return start != 0 or (step != divisor and self.after > 1)

    def nearest(self, transform: str, rounding: str) -> Array:
        places, is_up = self.places(transform), rounding in ("ceil", "round_prefer_floor")
        half = 0.5 * rounding.startswith("round")
        whole = np.ceil(places - half) if is_up else np.floor(places + half)
        return np.asarray(np.clip(whole, 0, self.before - 1))

    def places(self, transform: str) -> Array:
        """Where each new element lies among the old, by one of ONNX's `TRANSFORMS`."""
        steps = np.arange(self.after, dtype=float)
        if transform != CROPPING:
            start, step, divisor = self.line(transform)
            return np.asarray((start + steps * step) / divisor)
        start, end = np.multiply(self.region, self.before - 1)
        if self.after > 1:
            return np.asarray(start + steps * (end - start) / (self.after - 1))
        return np.asarray(steps + (start + end) / 2)


@dataclass(frozen=True, kw_only=True)
class Interpolation:
    cubic: float | None
    """The coefficient of Keys's cubic filter, or None for the linear one."""
    antialias: bool
    excludes_outside: bool
    """Otherwise the edge repeats."""

    def taps(self, stretch: Stretch, transform: str) -> tuple[Array, Array]:
        """The sources and their weights, with a row for each place."""
        reach, places = self.reach(stretch), stretch.places(transform)
        sources = np.floor(places)[:, None] + np.arange(1 - reach, 1 + reach)
        weights = self._filter(np.abs(sources - places[:, None]) / truediv(*self.width(stretch)))
        if self.excludes_outside:
            weights *= (sources >= 0) & (sources < stretch.before)
        totals = weights.sum(axis=1, keepdims=True)
        return sources.astype(np.int64), weights / np.where(totals == 0, 1, totals)

    def reach(self, stretch: Stretch) -> int:
        """The taps on each side of a place."""
        wide, narrow = self.width(stretch)
        return ceil_div(wide * (1 if self.cubic is None else 2), narrow)

    def width(self, stretch: Stretch) -> tuple[int, int]:
        """The fraction by which antialiasing widens the filter."""
        up, down = stretch.ratio
        return (down, up) if self.antialias and down > up else (1, 1)

    def _filter(self, distance: Array) -> Array:
        if self.cubic is None:
            return np.asarray(np.maximum(1 - distance, 0))
        near = (distance - 1) * ((self.cubic + 2) * distance**2 - distance - 1)
        far = self.cubic * (distance - 1) * (distance - 2) ** 2
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))
