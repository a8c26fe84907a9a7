"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from hal.core import Tensor

Structure: TypeAlias = tuple[type, tuple[Any, ...], tuple["Structure", ...]] | None
"""A container's type, its keys if it has any, and its items' structures. None is a leaf."""

_MAPPINGS = (dict, OrderedDict)


def children(tree: Any) -> tuple[tuple[Any, ...], Iterable[Any]] | None:
    """A container's keys and items."""
    if type(tree) in _MAPPINGS:
        return tuple(tree), tree.values()
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return (), tree
    return None


def has_container(items: Iterable[Any]) -> bool:
    return any(map(children, items))


def rebuilt(kind: type, keys: Sequence[Any], items: list[Any]) -> Any:
    contents = zip(keys, items, strict=True) if kind in _MAPPINGS else items
    return getattr(kind, "_make", kind)(contents)


def flatten(tree: Any, leaves: list[Any], whole: Container[int] = ()) -> Structure:
    """A container whose `id` is in `whole` counts as a leaf."""
    if type(tree) is Tensor or (parts := children(tree)) is None or id(tree) in whole:
        leaves.append(tree)
        return None
    return type(tree), parts[0], tuple([flatten(item, leaves, whole) for item in parts[1]])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, inner = structure
    return rebuilt(kind, keys, [unflatten(one, leaves) for one in inner])


def nodes(tree: Any, whole: Container[int] = ()) -> Iterator[Any]:
    """The tree, and all the containers and leaves in it."""
    yield tree
    if id(tree) not in whole and (parts := children(tree)):
        for item in parts[1]:
            yield from nodes(item, whole)
