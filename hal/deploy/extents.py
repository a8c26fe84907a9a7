"""What a model is compiled ahead of time for: the sizes of its extents, and its likely state."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hal.base import KEY, ArgumentError, UnsupportedError
from hal.graph import Field
from hal.onnx.model import Model, every_node

Extents = Mapping[str, Sequence[range]]
"""The sizes that each dynamic extent may have."""

_LARGEST_BATCH, _LARGEST_EXTENT, _MOST_SIZES = 256, 4096, 1 << 22


def possible_state(model: Model) -> list[Field]:
    """The stored weights that are inputs, and that by their declarations an output could feed."""

    def could_feed(y: Field, x: Field) -> bool:
        if y.dtype != x.dtype or x.shape is None or y.shape is None:
            return y.dtype == x.dtype and x.shape is not None
        pairs = zip(x.shape, y.shape, strict=False)
        differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        return len(x.shape) == len(y.shape) and not differs

    stored = (x for x in model.overridable if x.name != KEY)
    return [x for x in stored if any(could_feed(y, x) for y in model.outputs)]


def with_extents(model: Model, given: Extents, fed: Sequence[Field] = ()) -> tuple[Model, Extents]:
    """The model with its extents fixed where one size is given, and the sizes of the others.

    Of its stored weights, only those in `fed` remain inputs.
    """
    extents: dict[str, Sequence[range]] = {}
    caches = likely_caches(model)
    for one in (taken := (*model.inputs, *fed)):
        if one.shape is None:
            raise UnsupportedError(f'the input "{one.name}" has no declared rank; give it one')
        for axis, name in enumerate(labels_of(one)):
            if isinstance(name, str):
                starts_empty = (
                    caches.get(one.name) == axis
                    or ("past" in name + one.name * bool(axis) and "+" not in name)
                    or (one in fed and not model.constants[one.name].shape[axis])
                )
                usual = range(not starts_empty, 1 + (_LARGEST_EXTENT if axis else _LARGEST_BATCH))
                extents.setdefault(name, given.get(name, [usual]))
    if unknown := [name for name in given if name not in extents]:
        raise ArgumentError(f"the model has no dynamic extent {unknown[0]!r}, only {list(extents)}")
    if vast := [name for name, own in extents.items() if sum(map(len, own)) > _MOST_SIZES]:
        raise ArgumentError(f"--extent gives {vast[0]} more than {_MOST_SIZES:,} sizes")
    fixed = {name: own[0][0] for name, own in extents.items() if sum(map(len, own)) == 1}

    def narrowed(one: Field) -> Field:
        if one.shape is None:
            return one
        names = labels_of(one) if one in taken else one.shape
        return replace(one, shape=tuple(map(fixed.get, names, one.shape)))  # type: ignore[arg-type]

    inputs, outputs = tuple(map(narrowed, model.inputs)), tuple(map(narrowed, model.outputs))
    keys = tuple(one for one in model.overridable if one.name == KEY)
    open_ones = {name: own for name, own in extents.items() if name not in fixed}
    return replace(
        model, inputs=inputs, overridable=(*keys, *map(narrowed, fed)), outputs=outputs
    ), open_ones


def likely_caches(model: Model) -> dict[str, int]:
    """The growing axis of each input that a node extends to one of the model's outputs.

    Nobody has said yet what will be state.
    """
    extended: defaultdict[str, set[str]] = defaultdict(set)  # What each tensor may extend.
    for node in every_node(model.nodes):
        sources: list[Sequence[str]] = []
        if node.kind in ("Concat", "Identity"):
            sources = [node.inputs[:1]]
        elif node.kind == "If":
            sources = list(zip(*(one.outputs for one in node.graphs), strict=False))
        elif "Attention" in node.kind:
            sources = [node.inputs[1:]] * len(node.outputs)
        for result, own in zip(node.outputs, sources, strict=False):
            extended[result].update(own)
    caches, inputs = {}, {one.name: one for one in model.inputs}
    for y in model.outputs:
        for name in (names := [*extended[y.name]]):
            names += extended[name] - {*names}
            if (x := inputs.get(name)) and x.shape and len(x.shape) == len(y.shape or ()):
                axes = [k for k, one in enumerate(y.shape or ()) if one != x.shape[k]]
                if len(axes) == 1 and isinstance(x.shape[axes[0]], str):
                    caches[name] = axes[0]
    return {name: caches[name] for name in inputs if name in caches}


def labels_of(one: Field) -> list[int | str]:
    """An extent with no name goes by its axis."""
    return [f"axis{k}" if x is None else x for k, x in enumerate(one.shape or ())]


def spelt(sizes: Sequence[range]) -> str:
    """As `--extent` takes them."""
    return ",".join(f"{x[0]}:{x[-1]}" if len(x) > 1 else str(x[0]) for x in sizes)
