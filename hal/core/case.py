"""The conformance cases that an operator declares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from hal.base import Array, DType, is_float
from hal.core.layout import Shape

if TYPE_CHECKING:
    from hal.core.operator import Operator


@dataclass(frozen=True)
class Uniform:
    """A random input whose elements must lie between two values."""

    shape: Shape
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Case:
    """A small problem, which `hal.validate` runs in several dtypes and memory layouts."""

    name: str
    """The one thing that sets it apart, such as "dilation". A failure is reported under this."""
    operator: Operator
    inputs: Sequence[Shape | Uniform | Array]
    """A shape stands for seeded random values. An array is used as it is, in its own dtype."""
    _: KW_ONLY
    dtypes: Sequence[DTypeLike] | None = None
    """The dtypes that the case always runs in. Without them, dtypes take turns. `full` runs all."""
    fused: bool = False
    """Whether a residual and an activation follow it as an epilogue, which takes only floats."""


def sample(random: np.random.Generator, spec: Shape | Uniform | Array, dtype: DType) -> Array:
    """The values of one of a case's inputs."""
    if isinstance(spec, np.ndarray):
        return spec.copy()
    if isinstance(spec, Uniform):
        return np.array(random.uniform(spec.low, spec.high, spec.shape), dtype)
    if is_float(dtype):
        return np.array(random.standard_normal(spec), dtype)
    if dtype.kind == "b":
        return np.array(random.random(spec) < 0.5)
    # Of every magnitude, so that a detour through a float or a narrower type shows.
    wide = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, spec, dtype, endpoint=True)
    return np.array(wide >> random.integers(0, 8 * dtype.itemsize, spec).astype(dtype))
