"""The hidden input from which a model's random numbers follow."""

import itertools
import os
from collections.abc import Iterator

import numpy as np

from hal.core.dtypes import Array

KEY = "hal:random key"


def keys() -> Iterator[Array]:
    """One for each evaluation. Threads may share it."""
    return map(
        np.array, zip(itertools.repeat(int.from_bytes(os.urandom(8)) >> 1), itertools.count())
    )
