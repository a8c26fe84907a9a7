"""Norms whose powers stay in range."""

import math

from hal.base import finfo
from hal.ops.algebra import Expr, where


def unit_of(x: Expr, p: float, *axes: int) -> Expr:
    """What to divide `x` by, so that the sum of its powers stays in range. That is usually 1."""
    largest, bound = abs(x).max(*axes), float(finfo(x.dtype).max) ** (0.5 / p)
    is_small, is_large = (largest > 0) & (largest < 1 / bound), largest > bound
    return where(is_small | (is_large & (largest < math.inf)), largest, 1)


def plain_norm(x: Expr, p: float, *axes: int) -> Expr:
    if p in (1, 2):
        return abs(x).sum(*axes) if p == 1 else (x * x).sum(*axes).sqrt()
    return (abs(x) ** p).sum(*axes) ** (1 / p)


def norm(x: Expr, p: float, *axes: int) -> Expr:
    if p == 1:  # Its sum is out of range only if the result is.
        return plain_norm(x, p, *axes)
    return plain_norm(x / (unit := unit_of(x, p, *axes)), p, *axes) * unit
