"""Inputs for a model whose user gave none."""

from collections.abc import Iterable

import numpy as np

from hal.core.dtypes import Array
from hal.core.errors import ArgumentError
from hal.function.field import Field

_DYNAMIC_EXTENT = 224  # Except along the first axis.


def random_inputs(fields: Iterable[Field], seed: int = 0) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    return {field.name: _sample(field, random) for field in fields}


def _sample(field: Field, random: np.random.Generator) -> Array:
    if field.shape is None:
        raise ArgumentError(f'the input "{field.name}" has no declared shape, so it must be given')
    shape = [
        extent if isinstance(extent, int) else _DYNAMIC_EXTENT if axis else 1
        for axis, extent in enumerate(field.shape)
    ]
    if field.dtype.kind == "f":
        return np.array(random.standard_normal(shape), field.dtype)
    return np.array(random.integers(256 if field.dtype == np.uint8 else 2, size=shape), field.dtype)
