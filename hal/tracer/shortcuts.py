"""Repeating a call of a jitted function without walking through its surroundings again.

A shortcut has the launches of an earlier call, and the checks from that call's walk (see
surroundings.py). It serves later calls while the checks pass.
"""

import gc
import weakref
from collections.abc import Hashable
from typing import Any

from hal.core import Allocation, Tensor
from hal.runtime.call import describe_call, remember
from hal.tracer.arguments import SYMBOLIC, Arguments
from hal.tracer.surroundings import Surroundings, all_pass
from hal.tracer.traces import MISSED, Prepared


class Shortcut:
    unchanged: Any = ()
    """What a call with the very same tensors needs. Empty if the function assigns anything."""
    watchers: list[object]
    """Weak references, which remove the shortcut when an argument dies."""

    def __init__(self, given: list[Any], surroundings: Surroundings, prepared: Prepared) -> None:
        checks, tensors = surroundings.checks, surroundings.tensors
        if not prepared.effects:
            found = list(dict.fromkeys(x.allocation for x in tensors))
            is_apart = frozenset(found).isdisjoint
            self.unchanged = (checks, found, is_apart, prepared.repeat, prepared.assemble)
        movable = {id(x) for x in tensors} - surroundings.met_again
        places = {id(x): (get, at) for get, at, x in checks if id(x) in movable}
        self._places = [places.get(id(x), (_itself, x)) for x in tensors]
        self._other_checks = [check for check in checks if id(check[2]) not in places]
        self._layouts = describe_call([], [*given, *tensors], SYMBOLIC)[0]
        self._prepared, self._met = prepared, frozenset(surroundings.positions)
        self._holders = surroundings.holders if prepared.effects else []

    def attempt(self, buffers: list[Allocation], numbers: list[Any]) -> Any:
        """The function's result, or `MISSED`."""
        if not self.unchanged:
            return MISSED
        checks, found, is_apart, _, _ = self.unchanged
        fits = all_pass(checks) and is_apart(buffers)
        return self._prepared.attempt(buffers + found, numbers) if fits else MISSED

    def attempt_with_new_tensors(self, arguments: Arguments) -> Any:
        """Looks the surroundings' tensors up again, as `self.w = self.w - x` needs."""
        if not all_pass(self._other_checks):
            return MISSED
        try:
            tensors = [get(argument) for get, argument in self._places]
        except (KeyError, ValueError):
            return MISSED
        if not all(type(x) is Tensor for x in tensors):
            return MISSED
        layouts, buffers, numbers = describe_call([], [*arguments.given, *tensors], SYMBOLIC)
        if layouts != self._layouts:
            return MISSED
        if not (effects := self._prepared.effects):
            return self._prepared.attempt(buffers, numbers)
        holders, objects = arguments.assignable()
        # The trace took each of the arguments' containers to be reached in only one way.
        if len({id(one.owner) for one in holders} - self._met) < len(holders):
            return MISSED
        if (result := self._prepared.attempt(buffers, numbers)) is MISSED:
            return MISSED
        return effects.repeat([*holders, *self._holders], objects, result)


class Shortcuts:
    def __init__(self) -> None:
        self.known: dict[Hashable, Shortcut] = {}
        """The shortcuts, by the arguments' layouts and identities."""
        _all.add(self)

    def add(
        self, key: Hashable, arguments: Arguments, surroundings: Surroundings, prepared: Prepared
    ) -> None:
        found, leaves = {x.allocation for x in surroundings.tensors}, arguments.leaves
        views = [(x.allocation, x.placement) for x in leaves if isinstance(x, Tensor)]
        # The key does not tell two equal views from one tensor that is passed twice.
        is_shared = len(set(views)) < len(views) or any(buffer in found for buffer, _ in views)
        if is_shared or not surroundings.has_all_checks:
            return
        shortcut = Shortcut(arguments.given, surroundings, prepared)
        others = (x for x in leaves if not isinstance(x, Tensor) and type(x).__weakrefoffset__)
        shortcut.watchers = [weakref.ref(x, lambda _: self.known.pop(key, None)) for x in others]
        remember(self.known, key, shortcut)


def _itself(x: Any) -> Any:
    return x


def _before_collection(phase: str, details: dict[str, int]) -> None:
    """Checks keep alive an object that refers to itself, so none outlasts a full collection."""
    if phase == "start" and details["generation"] == 2:
        for shortcuts in list(_all):
            shortcuts.known.clear()


_all = weakref.WeakSet[Shortcuts]()
gc.callbacks.append(_before_collection)
