"""Inputs for a model whose user gave none."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from hal.base import ArgumentError, Array, BoundsError, ModelError, is_float
from hal.function.executor import SegmentPlan
from hal.graph import Field
from hal.onnx.model import Model

Watcher: TypeAlias = Callable[[SegmentPlan], None]

_DYNAMIC_EXTENT, _TOKENS = 224, 128  # Except along the first axis, and of a cache.
_MOST_ELEMENTS = 2**28
_MOST_PLANS = 10_000


class MissingInputError(ArgumentError):
    """An input that was not given cannot be made up."""


def completed(model: Model, given: Mapping[str, Array], seed: int = 0) -> dict[str, Array]:
    """With random inputs for the rest. Names tell token ids, masks and positions apart."""
    random, feeds, named = np.random.default_rng(seed), dict(given), dict[str, int]()
    for field in model.inputs:
        for extent, size in zip(
            field.shape or (), np.shape(given.get(field.name, 0)), strict=False
        ):
            if isinstance(extent, str):
                named[extent] = size
    for field in model.inputs:
        if field.name not in given:
            feeds[field.name] = _sample(field, _shape(field, named), model, random)
    return feeds


@contextmanager
def making_up(names: Collection[str], watcher: Watcher) -> Iterator[Watcher]:
    """Once a shape has followed from values, the made-up inputs are blamed for a misfit."""
    count, has_stopped = 0, False

    def watch(plan: SegmentPlan) -> None:
        nonlocal count, has_stopped
        count, has_stopped = count + 1, has_stopped or plan.lowered.following is not None
        if names and count > _MOST_PLANS:
            raise ArgumentError(f"a loop has not ended after {_MOST_PLANS:,} steps")
        watcher(plan)

    try:
        yield watch
    except (ArgumentError, BoundsError, ModelError) as error:
        if not (names and has_stopped):
            raise
        listed = " or ".join(f'"{name}"' for name in names)
        raise MissingInputError(
            f"the input {listed} decides a shape, so it must be given; made up, it gave: {error}"
        ) from None


def _shape(field: Field, named: dict[str, int]) -> list[int]:
    if field.shape is None:
        raise MissingInputError(
            f'the input "{field.name}" has no declared shape, so it must be given'
        )

    def extent(axis: int, declared: int | str | None) -> int:
        if isinstance(declared, int):
            return declared
        usual = _TOKENS if field.dtype == np.int64 else _DYNAMIC_EXTENT
        if not declared:
            return usual if axis else 1
        if "+" in declared and all(part.strip() in named for part in declared.split("+")):
            return sum(named[part.strip()] for part in declared.split("+"))
        is_cache = "past" in declared and "+" not in declared
        return named.setdefault(declared, 0 if is_cache else usual if axis else 1)

    shape = [extent(axis, declared) for axis, declared in enumerate(field.shape)]
    if (size := math.prod(shape)) > _MOST_ELEMENTS:
        raise MissingInputError(
            f'the input "{field.name}" would have {size:,} elements, so it must be given'
        )
    return shape


def _sample(field: Field, shape: list[int], model: Model, random: np.random.Generator) -> Array:
    name, dtype = field.name.lower(), field.dtype
    if "mask" in name and len(shape) == 2:
        return np.ones(shape, dtype)
    if is_float(dtype):
        return np.array(random.standard_normal(shape), dtype)
    if "position" in name and shape:
        return np.array(np.broadcast_to(np.arange(shape[-1]), shape), dtype)
    if "type" in name or "segment" in name:
        return np.zeros(shape, dtype)
    if "length" in name:
        return np.full(shape, _TOKENS).astype(dtype)
    count = 256 if dtype == np.uint8 else _vocabulary(field, model) or 2
    return np.array(random.integers(count, size=shape), dtype)


def _vocabulary(field: Field, model: Model) -> int | None:
    """The fewest rows of any table that the input's values are looked up in."""
    tables = [
        model.constants[node.inputs[0]].shape[:1]
        for node in model.nodes
        if node.kind == "Gather"
        and node.inputs[1] == field.name
        and not node.attributes.get("axis")
        if node.inputs[0] in model.constants
    ]
    return min((rows for shape in tables for rows in shape), default=None)
