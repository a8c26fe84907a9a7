"""Inputs for a model whose user gave none."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

import numpy as np

from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.errors import ArgumentError
from hal.function.executor import Executor
from hal.importer.field import Field
from hal.importer.model import Model
from hal.importer.tracing import Lookup

_DYNAMIC_EXTENT = 224  # Except along the first axis.
_MOST_ELEMENTS = 2**28


class MissingInputError(ArgumentError):
    """An input that was not given cannot be made up."""


def completed(
    model: Model, given: Mapping[str, Array], device: Device
) -> tuple[dict[str, Array], Lookup]:
    """`given` with random inputs for the rest, and a lookup that lets none decide a shape."""
    made_up = random_inputs(field for field in model.inputs if field.name not in given)
    values = Executor(model, device).values(feeds := {**given, **made_up})

    def lookup(name: str) -> Array:
        behind = [node for node in model.nodes_behind(name) if node.rule.op_type != "Shape"]
        if unknown := made_up.keys() & {name, *(x for node in behind for x in node.inputs)}:
            raise MissingInputError(
                f'the input "{min(unknown)}" decides a shape, so it must be given'
            )
        return values(name)

    return feeds, lookup


def random_inputs(fields: Iterable[Field], seed: int = 0) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    return {field.name: _sample(field, random) for field in fields}


def _sample(field: Field, random: np.random.Generator) -> Array:
    if field.shape is None:
        raise MissingInputError(
            f'the input "{field.name}" has no declared shape, so it must be given'
        )
    shape = [
        extent if isinstance(extent, int) else _DYNAMIC_EXTENT if axis else 1
        for axis, extent in enumerate(field.shape)
    ]
    if (size := math.prod(shape)) > _MOST_ELEMENTS:
        raise MissingInputError(
            f'the input "{field.name}" would have {size:,} elements, so it must be given'
        )
    if field.dtype.kind == "f":
        return np.array(random.standard_normal(shape), field.dtype)
    return np.array(random.integers(256 if field.dtype == np.uint8 else 2, size=shape), field.dtype)
