"""What the walk through a function's surroundings needs to know of Python's kinds of object."""

import argparse
import array
import dataclasses
import enum
import functools
import inspect
import logging
import operator
import site
import sys
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, MappingView, Set
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F")
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9  # Of `type.__flags__`.

_PLAIN = frozenset([type(None), type(...), bool, int, float, complex, str, bytes, range])
_OURS = frozenset(["hal", "numpy", "ml_dtypes"])
_KNOWN = sys.stdlib_module_names | _OURS
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())
_adopted: set[str] = set()

_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.singledispatchmethod: ("dispatcher",),
    functools.cached_property: ("func",),  # noqa: TID251
    property: ("fget", "fset"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_NAMESPACES = {SimpleNamespace, argparse.Namespace}
_INTERCHANGEABLE = {object, tuple, frozenset, set, list, dict, deque, OrderedDict, defaultdict}
_INTERCHANGEABLE |= {*_WRAPPERS, *_NAMESPACES, *argparse.Namespace.__bases__}
_BUFFERS = (np.ndarray, bytearray, memoryview, array.array)
_CACHED_FUNCTION = type(functools.cache(len))

_VOLATILE_MODULES = frozenset(["random", "secrets", "uuid", "time", "datetime", "numpy.random"])
_VOLATILE_NAMES = {
    "numpy": {"random", "load", "loadtxt", "fromfile"},
    "os": {"environ", "getenv", "urandom"},
    "pathlib": {"read_text", "read_bytes", "open", "exists"},
}
_STATELESS = (enum.Enum, logging.Logger, type(threading.Lock()), type(threading.RLock()))
"""Objects of the standard library whose state gives a function no value."""

_NEVER_CALLED = frozenset(["__repr__", "__del__", "__getstate__", "__init_subclass__"])
CONSTRUCTORS = frozenset(["__new__", "__init__", "__post_init__"])
_COMPARISONS = frozenset(["__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__"])
_per_class: Callable[[F], F] = functools.lru_cache(maxsize=1024)  # type: ignore[assignment]


class _Identity:
    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value


def is_plain(value: object) -> bool:
    return type(value) in _PLAIN or isinstance(value, np.generic)


def as_key(value: Any) -> object:
    """A dict key for any value. It tells 1 from True and 0.0 from -0.0, and finds NaN again."""
    if isinstance(value, float | complex | np.generic):
        return type(value), repr(value)
    try:
        hash(value)
    except TypeError:
        return _Identity(value)
    return type(value), value


def is_compared_by_contents(value: object) -> bool:
    return isinstance(value, (*_BUFFERS, _CACHED_FUNCTION))


def fingerprint(value: Any) -> object:
    if isinstance(value, _CACHED_FUNCTION):
        return value, value.cache_info().currsize
    contents = np.asarray(value)
    return type(value), contents.dtype, contents.shape, contents.tobytes()


def restorer(value: Any) -> Callable[[], None]:
    """A function that undoes later changes to an array's or a cache's contents."""
    if isinstance(value, _CACHED_FUNCTION):
        return value.cache_clear
    return functools.partial(np.copyto, np.asarray(value), np.array(value))


def items_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else [*container]


def adopt_package_of(function: object) -> None:
    """A package that uses `hal.jit` is the user's, even if it is installed."""
    _adopted.add(str(getattr(function, "__module__", "")).partition(".")[0])


def is_users(owner: FunctionType | ModuleType | type) -> bool:
    """Whether the walk follows this code. It skips libraries, or there would be no end to it."""
    if isinstance(owner, type):
        module = sys.modules.get(owner.__module__)
        is_from_exec = owner.__module__ == "builtins" and bool(owner.__flags__ & _HEAP_TYPE)
        return is_from_exec or module is None or is_users(module)
    scope = owner.__globals__ if isinstance(owner, FunctionType) else vars(owner)
    package, path = scope.get("__name__", "").partition(".")[0], scope.get("__file__") or ""
    return package not in _KNOWN and (package in _adopted or not path.startswith(_INSTALLED))


def has_library_base(kind: type) -> bool:
    """Whether a base class is a library's, whose unseen code may read any attribute."""
    return any(_package(base) not in _KNOWN and not is_users(base) for base in kind.__mro__)


@_per_class
def is_hals(kind: type) -> bool:
    """Whether a class extends one of hal's, as a device does. Its state affects no result."""
    return any(_package(base) == "hal" for base in kind.__mro__)


@_per_class
def has_attributes(kind: type) -> bool:
    """Whether attributes are part of an instance's meaning. A device's or a logger's are not."""
    return _package(kind) not in _KNOWN or is_users(kind) or kind in _NAMESPACES


@_per_class
def is_interchangeable(kind: type) -> bool:
    """Whether two instances with the same items and attributes act alike."""
    return all(
        base in _INTERCHANGEABLE
        or base.__module__ in ("abc", "typing")
        or (is_users(base) and base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE)
        for base in kind.__mro__
    )


@_per_class
def slots_of(kind: type) -> tuple[str, ...]:
    members = (item for base in filter(is_users, kind.__mro__) for item in vars(base).items())
    return tuple(name for name, one in members if inspect.ismemberdescriptor(one))


def special_methods(kind: type, *, is_alone: bool) -> list[str]:
    """The methods that Python may call without naming them, such as `__getitem__`.

    A dataclass's comparisons read every field, so they count only if there is another instance.
    """
    skipped = _NEVER_CALLED | CONSTRUCTORS
    skipped |= _COMPARISONS if is_alone and dataclasses.is_dataclass(kind) else frozenset()
    return [
        name
        for name, one in vars(kind).items()
        if name.startswith("__") and isinstance(one, FunctionType) and name not in skipped
    ]


def wrapped_in(value: Any) -> list[Any]:
    """What a bound method, a decorator, a weak reference and the like lead to."""
    if isinstance(value, BuiltinFunctionType):
        return [] if isinstance(value.__self__, ModuleType) else [value.__self__]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, operator.attrgetter | operator.methodcaller):
        return list(value.__reduce__()[1])
    if type(value) in _WRAPPERS:
        return [getattr(value, name) for name in _WRAPPERS[type(value)]]
    own = getattr(value, "__dict__", {}) if callable(value) else {}
    overloads = own["registry"].values() if {"dispatch", "registry"} <= own.keys() else ()
    return [*([own["__wrapped__"]] if "__wrapped__" in own else []), *overloads]


def volatility(value: Any, names: Set[str]) -> str | None:
    """A value's name, if it can give another result each time, and no check could see why.

    `names` are the attributes that the code uses.
    """
    if is_compared_by_contents(value) or isinstance(value, Mapping):
        return None
    if isinstance(value, ModuleType):
        module, name = value.__name__, value.__name__
    else:
        is_named = isinstance(value, type | FunctionType | BuiltinFunctionType)
        owner = value if is_named else type(value)
        module, name = owner.__module__ or "", owner.__qualname__
        if not is_named and not module.startswith(("numpy.random", "pathlib")):
            return name if _has_hidden_state(value) else None
    if module in _VOLATILE_MODULES or module.startswith("numpy.random"):
        return name
    used = sorted(names & _VOLATILE_NAMES.get(module.partition("._")[0], set()))
    return f"{name}.{used[0]}" if used else None


def _has_hidden_state(value: object) -> bool:
    kind = type(value)
    if isinstance(value, Iterator | MappingView):
        return True
    if _package(kind) in _OURS or is_hals(kind) or is_interchangeable(kind):
        return False
    if isinstance(value, _STATELESS):
        return False
    if has_attributes(kind):
        return hasattr(kind, "__array__")
    is_code = callable(value) or hasattr(kind, "__get__")
    return not is_code and kind.__hash__ is object.__hash__


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]
