"""All that a function may read besides its tensor and float arguments.

A trace is right only while that stays as it was. So before each one, a walk starts at the function
and its other arguments. It follows the globals that the code names, its closure and defaults, and
of each object the attributes that any of the code names. Methods and helpers add their own code.
"""

import builtins
import functools
import operator
import sys
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, MutableSequence
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hal.core import Allocation, Tensor
from hal.tracer import kinds
from hal.tracer.bytecode import uses_of
from hal.tracer.holders import Attributes, Entries, Holder, Items

Check: TypeAlias = tuple[Callable[[Any], Any], Any, Any]
"""A check passes while `function(argument) is expected`."""

_READ_ANY = frozenset(["getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"])
_WRITE_ANY = frozenset(["setattr", "delattr", "vars", "__dict__", "__setattr__"])
_VOLATILE_BUILTINS = frozenset(["open", "input", "id", "globals", "eval", "exec"])
# Checking more than this at each call would cost more than fusion saves.
_MOST_ITEMS, _MOST_BYTES = 4096, 1 << 20


class _Namespace(NamedTuple):
    owner: Any
    """A class, a module, or else the mapping itself."""
    mapping: Mapping[str, Any]
    followed: set[str]


class _Tested(NamedTuple):
    """A class that the code only tests for, or passes to `super`."""

    kind: type


class Surroundings:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.objects: list[Any] = []
        """The objects found, other than numbers and strings, in the walk's order."""
        self.positions: dict[int, int] = {}
        """Each object's position in `objects`, by `id`."""
        self.met_again: set[int] = set()
        """The `id` of each object that the walk reached in more than one way."""
        self.tensors: list[Tensor] = []
        """The tensors that are not frozen. A trace takes them as further arguments."""
        self.constants: list[Allocation] = []
        """The buffers of the frozen tensors."""
        self.checks: list[Check] = []
        """While all pass, the walk would find the very same objects."""
        self.has_all_checks = True
        self.plain_values: dict[str, Any] = {}
        """Numbers and strings by name, to tell the user which of them keeps changing."""
        self.obstacle: str | None = None
        """What no check can cover, such as a random generator."""
        self.calls_type = False
        """Whether the code calls `type`, which tells a symbolic number from a real one."""

        self._key: list[object] = []
        self._pending = deque(roots)
        self._names, self._stored = set[str](), set[str]()
        self._namespaces: list[_Namespace] = []
        self._holders: list[Holder] = []
        self._instances: Counter[type] = Counter()
        self._methods: dict[type, set[str]] = {}
        """For each class, the special methods that count."""
        while self._pending:
            while self._pending:
                self._visit(self._pending.popleft())
            for number, namespace in enumerate(self._namespaces):
                self._follow_names(number, namespace)
        for value in self.objects:
            if not isinstance(value, Tensor) and (name := kinds.volatility(value, self._names)):
                self.obstacle = f"it uses {name}. Pass what that gives as an argument"
        self.key = tuple(self._key)
        """Equal for surroundings that differ only in which objects and tensors they have."""

    @property
    def holders(self) -> list[Holder]:
        """What the function may assign to."""
        names = sorted(self._stored) if self._names.isdisjoint(_WRITE_ANY) else None
        named = [
            Attributes(owner, names if names is not None else sorted(self._names))
            if isinstance(owner, type)
            else Entries(mapping, names)
            for owner, mapping, _ in self._namespaces
        ]
        return [*self._holders, *named]

    def _visit(self, value: Any) -> None:
        if kinds.is_plain(value):
            self._key.append(kinds.as_key(value))
        elif type(value) is _Tested:
            self._key.append(self._class(value.kind))
        elif id(value) in self.positions:
            self.met_again.add(id(value))
            self._key.append(self.positions[id(value)])
        else:
            self.positions[id(value)] = len(self.objects)
            self.objects.append(value)
            self._key.append(self._entered(value))

    def _entered(self, value: Any) -> object:
        """Follows what the object holds, and gives its own part of the key."""
        if isinstance(value, Tensor):
            if value.is_frozen:
                self.constants.append(value.allocation)
                return weakref.ref(value.allocation), value.placement
            self.tensors.append(value)
            return Tensor
        inner = kinds.wrapped_in(value)
        self._pending += inner
        self._names.update(part for x in inner if type(x) is str for part in x.split("."))
        if isinstance(value, functools.cached_property):  # noqa: TID251
            self._stored.add(value.attrname or "")
        if kinds.is_compared_by_contents(value):
            return self._contents(value)
        if isinstance(value, FunctionType) and kinds.is_users(value):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value, kinds.CONSTRUCTORS)
        if isinstance(value, ModuleType):
            if kinds.is_users(value):
                self._add_namespace(value, vars(value))
            return value
        return kinds.as_key(value) if kinds.is_hals(type(value)) else self._instance(value)

    def _contents(self, value: Any) -> object:
        if not callable(value) and np.asarray(value).nbytes > _MOST_BYTES:
            self.obstacle = "it reads a large array. Make a tensor of that once"
            return None
        fingerprint = kinds.fingerprint(value)
        self.checks.append((lambda x: kinds.fingerprint(x) == fingerprint, value, True))
        return fingerprint

    def _function(self, function: FunctionType) -> object:
        code, scope = function.__code__, function.__globals__
        uses = uses_of(code)
        self._names |= uses.names
        self._stored |= uses.stored
        self.calls_type |= "type" in uses.globals
        self.checks.append((_code_of, weakref.proxy(function), code))
        self._holders.append(Entries(scope, uses.stored.intersection(uses.globals)))
        only_tests = not {"isinstance", "issubclass", "super"}.isdisjoint(uses.globals)
        for name in uses.globals:
            self._key.append(name in scope)
            if name in scope:
                is_tested = only_tests and name not in uses.called
                self._watch(scope.__getitem__, name, name, is_tested=is_tested)
            elif name in _VOLATILE_BUILTINS:
                self.obstacle = f"it calls {name}"
            elif not hasattr(builtins, name):
                self.checks.append((scope.__contains__, name, False))
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._holders.append(Attributes(cell, ["cell_contents"]))
            with suppress(ValueError):  # It is empty.
                self._watch(_contents_of, cell, name, is_tested=name == "__class__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._watch(operator.attrgetter(name), weakref.proxy(function), name)
        modules = (part for name in uses.imports for part in (name.partition(".")[0], name))
        self._pending += (sys.modules[name] for name in modules if name in sys.modules)
        self._namespaces.append(_Namespace(vars(function), vars(function), set()))
        return code, kinds.as_key(scope)

    def _class(self, kind: type, methods: Iterable[str] = ()) -> object:
        for base in filter(kinds.is_users, kind.__mro__):
            if base not in self._methods:
                self._methods[base] = set()
                self._add_namespace(base, vars(base))
            is_alone = self._instances[kind] < 2 and not methods
            self._methods[base].update(methods, kinds.special_methods(base, is_alone=is_alone))
        return kind

    def _instance(self, value: Any) -> object:
        kind, size = type(value), None
        if isinstance(value, tuple | frozenset | set | MutableSequence | Mapping):
            size = self._container(value)
        if kinds.has_library_base(kind):
            for owner in (value, *filter(kinds.is_users, kind.__mro__)):
                self._names.update(x for x in getattr(owner, "__dict__", ()) if x[:2] != "__")
        self._instances[kind] += 1
        if self._instances[kind] <= 2:
            self._class(kind)
        if kinds.has_attributes(kind):
            if kind.__dictoffset__:
                self._add_namespace(vars(value), vars(value))
                if kind.__weakrefoffset__:
                    proxy = weakref.proxy(value)
                    self.checks += (_dict_of, proxy, vars(value)), (_class_of, proxy, kind)
            if slots := kinds.slots_of(kind):
                self.has_all_checks = False
                self._holders.append(holder := Attributes(value, slots))
                self._pending += (*(contents := holder.read()), *contents.values())
        return (kind, size) if kinds.is_interchangeable(kind) else kinds.as_key(value)

    def _container(self, value: Any) -> int:
        if len(value) > _MOST_ITEMS and not isinstance(next(iter(value)), Tensor):
            self.obstacle = f"it reads a {type(value).__name__} of over {_MOST_ITEMS} items"
            return 0
        self._pending += (items := kinds.items_of(value))
        if not isinstance(value, tuple | frozenset):
            # Other containers are written through what they are made of, or else not at all.
            if isinstance(value, dict | list | deque | set):
                self._holders.append(Entries(value) if isinstance(value, dict) else Items(value))
            elif not kinds.has_attributes(type(value)):
                self._pending += getattr(value, "__dict__", {}).values()
            self.checks.append((functools.partial(_has_items, items), value, True))
        return len(items)

    def _add_namespace(self, owner: Any, mapping: Mapping[str, Any]) -> None:
        self._namespaces.append(_Namespace(owner, mapping, set()))
        self.checks.append((frozenset(mapping).issuperset, mapping, True))  # No name is added.

    def _follow_names(self, number: int, namespace: _Namespace) -> None:
        (owner, mapping, followed), names = namespace, self._names
        wanted = names.intersection(mapping)
        if not names.isdisjoint(_READ_ANY):
            wanted.update(name for name in mapping if not name.startswith("__"))
        if isinstance(owner, type):
            makes_more = self.calls_type or "__class__" in names
            special = self._methods[owner] | (kinds.CONSTRUCTORS if makes_more else set())
            wanted = wanted - kinds.CONSTRUCTORS | special.intersection(mapping)
        for name in sorted(wanted - followed):
            followed.add(name)
            self._key.append((number, name))
            self._watch(mapping.__getitem__, name, name)

    def _watch(
        self, get: Callable[[Any], Any], argument: Any, name: str, *, is_tested: bool = False
    ) -> None:
        self.checks.append((get, argument, value := get(argument)))
        self._pending.append(_Tested(value) if is_tested and isinstance(value, type) else value)
        if kinds.is_plain(value):
            self.plain_values[name] = value


def all_pass(checks: Iterable[Check]) -> bool:
    try:
        for function, argument, expected in checks:
            if function(argument) is not expected:
                return False
    except (KeyError, ValueError, ReferenceError):  # It has been deleted.
        return False
    return True


def _has_items(items: list[Any], container: Any) -> bool:
    present = kinds.items_of(container)
    return len(present) == len(items) and all(map(operator.is_, present, items))


_contents_of, _code_of, _dict_of, _class_of = map(
    operator.attrgetter, ("cell_contents", "__code__", "__dict__", "__class__")
)
