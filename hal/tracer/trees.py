"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, TypeAlias

Structure: TypeAlias = tuple[type, tuple[Any, ...], tuple["Structure", ...]] | None
"""A container's type, its keys if it has any, and its items' structures. None is a leaf."""

_MAPPINGS = (dict, OrderedDict)


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    if type(tree) in _MAPPINGS:
        return type(tree), tuple(tree), tuple([flatten(item, leaves) for item in tree.values()])
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return type(tree), (), tuple([flatten(item, leaves) for item in tree])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, inner = structure
    items = [unflatten(one, leaves) for one in inner]
    return getattr(kind, "_make", kind)(
        zip(keys, items, strict=True) if kind in _MAPPINGS else items
    )
