"""Telling learnt filters from designed ones, whose results people compare exactly.

A plain sum of a count, a blur or a stencil keeps zeros, signs and whole numbers. A fast algorithm's
transforms keep none of them, which does no harm only where the weights are noisy themselves.
"""

import numpy as np

from hal.base import Array
from hal.core import Tensor

_SAMPLE = 144  # Of a filter's weights. What holds for all of a designed one holds for these too.
_FIXED_POINT_BITS = 8
_FEW_SIZES = 8
_DEAD = 2**-16  # Training leaves some filters this far below the others, with few bits left.


def are_learnt(w: Tensor) -> bool:
    """Whether no filter looks designed. Nothing is known of those that may still change."""
    if not w.is_frozen:
        return False
    verdict = w.derive("are learnt", lambda: w.device.tensor(not _are_designed(w.numpy()).any()))
    return bool(verdict.numpy())


def _are_designed(w: Array) -> Array:
    """Whether each filter has one sign, or few bits, or few sizes."""
    filters = w.reshape(len(w), -1)
    low, high = filters.min(axis=1), filters.max(axis=1)
    sizes = np.sort(np.abs(filters[:, :_SAMPLE], dtype=float), axis=1)
    steps = np.ldexp(sizes, _FIXED_POINT_BITS - np.frexp(sizes[:, -1:])[1])
    has_few_bits = (steps == np.rint(steps)).all(axis=1)
    has_few_sizes = (sizes[:, 1:] != sizes[:, :-1]).sum(axis=1) < _FEW_SIZES
    has_one_sign = (low >= 0) | (high <= 0)
    largest = np.maximum(high, -low)
    is_alive = largest > _DEAD * float(largest.max())
    return np.asarray((has_one_sign | has_few_bits | has_few_sizes) & is_alive)
