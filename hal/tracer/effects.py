"""What a function assigns to its surroundings and to its arguments' lists and dicts.

A trace's own assignments hold tensors without values, so they are undone. Each call then repeats
them with its results.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from hal.core import Tensor, UnrepeatableError
from hal.symbolic.expression import Expression
from hal.tracer import kinds
from hal.tracer.holders import DELETED, Holder, changes_between, keeps_order
from hal.tracer.trees import children, nodes, rebuilt

_Recipe: TypeAlias = Callable[[Sequence[Any], Sequence[Any], dict[int, Any]], Any]
"""Makes a value from a call's objects and results. The dict has the containers made so far."""


@dataclass(frozen=True)
class Effects:
    changes: list[tuple[int, list[tuple[_Recipe, _Recipe]]]]
    """A holder's position, and the keys and values to write."""
    result: _Recipe
    last_object: int
    """The highest position among the objects that the recipes need."""

    def repeat(self, holders: Sequence[Holder], objects: Sequence[Any], results: Any) -> Any:
        """Make the assignments again, and give the function's result."""
        given = (objects, results, dict[int, Any]())
        for position, pairs in self.changes:
            holders[position].write({key(*given): value(*given) for key, value in pairs})
        return self.result(*given)


class Watch:
    """Finds and undoes what a trace assigns. `objects` are all that the function may reach."""

    def __init__(self, holders: Sequence[Holder], objects: Sequence[Any]) -> None:
        self._before = [(holder, holder.read()) for holder in holders]
        self._objects = objects  # They must outlive their ids.
        self._positions = {id(one): position for position, one in reversed([*enumerate(objects)])}
        self._contents = [
            (one, kinds.fingerprint(one), kinds.restorer(one))
            for one in filter(kinds.is_compared_by_contents, objects)
        ]
        self._changes: list[tuple[int, dict[Any, Any]]] = []
        self._obstacle = ""
        self._recipes: dict[int, _Recipe] = {}
        self._results: list[Any] = []
        self._needed: list[int] = []

    def undo(self) -> None:
        after = [holder.read() for holder, _ in self._before]
        for position, ((holder, old), new) in enumerate(zip(self._before, after, strict=True)):
            if not keeps_order(old, new):
                self._obstacle = "it reorders a dict"
                holder.write(dict.fromkeys(holder.read(), DELETED))
            if changes := changes_between(old, new):
                self._changes.append((position, changes))
            holder.write(changes_between(holder.read(), old))
        for value, fingerprint, restore in self._contents:
            if kinds.fingerprint(value) != fingerprint:
                self._obstacle = "it writes to an array, or fills a cache"
                restore()

    def effects(self, result: Any) -> tuple[Effects | None, Any]:
        """The effects, or None if the function has none, and what its trace has to return."""
        if self._obstacle:
            raise UnrepeatableError(self._obstacle)
        is_shared = any(
            id(x) in self._positions and not isinstance(x, Tensor | Expression | tuple)
            for x in nodes(result)
            if not kinds.is_plain(x)
        )
        if not self._changes and not is_shared:
            return None, result
        changes = [
            (position, [(self._recipe(key), self._recipe(x)) for key, x in own.items()])
            for position, own in self._changes
        ]
        made = self._recipe(result)
        return Effects(changes, made, max(self._needed, default=-1)), self._results

    def _recipe(self, value: Any) -> _Recipe:
        if value is DELETED or kinds.is_plain(value):
            return lambda *_: value
        if id(value) not in self._recipes:
            self._recipes[id(value)] = self._new(value)
        return self._recipes[id(value)]

    def _new(self, value: Any) -> _Recipe:
        if (known := self._positions.get(id(value))) is not None:
            self._needed.append(known)
            return lambda objects, results, made: objects[known]
        if isinstance(value, Tensor | Expression):
            position = len(self._results)
            self._results.append(value)
            return lambda objects, results, made: results[position]
        if (parts := children(value)) is None:
            raise UnrepeatableError(f"it keeps a new {type(value).__name__}")
        kind, number = type(value), id(value)
        keys, items = (list(map(self._recipe, part)) for part in parts)

        def make(objects: Sequence[Any], results: Sequence[Any], made: dict[int, Any]) -> Any:
            if number not in made:
                own = ([one(objects, results, made) for one in part] for part in (keys, items))
                made[number] = rebuilt(kind, *own)
            return made[number]

        return make
