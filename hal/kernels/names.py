"""The names that a kernel's arguments may have."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hal.base import ArgumentError
from hal.core import Body

_OF_C = """
INFINITY NAN auto bool break case char const continue default do double else enum extern false float
for goto if inline int long max min real register restrict return short signed sizeof static struct
switch true typedef union unsigned void volatile while
"""
_words_of_c = frozenset(_OF_C.split())
# Strings, comments, members and numbers come first, so that no name is found inside one.
_TOKEN = re.compile(r'"(?:\\.|[^"\\\n])*"|//.*|/\*[\s\S]*?\*/|(?:\.|->)\w+|\w+')


def as_names(names: Any) -> tuple[str, ...]:
    """One name or several. `check_names` refuses whatever else this lets through."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def check_names(names: Iterable[str]) -> None:
    """Raise unless the names are distinct identifiers of C."""
    seen = set()
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"(?!hal_|HAL_)[A-Za-z]\w*", name, re.A):
            raise ArgumentError(f"{name!r} must be a C identifier that does not start with hal_")
        if name in _words_of_c:
            raise ArgumentError(f"{name!r} is a reserved word in C; rename it")
        if name in seen:
            raise ArgumentError(f"the name {name!r} is used twice")
        seen.add(name)


def replaced(text: str, words: Mapping[str, str]) -> str:
    """C with other words for these. Macros would not do, since NVRTC cannot restore one."""
    return _TOKEN.sub(lambda found: words.get(found[0], found[0]), text)


def in_scope_of(body: Body, *lines: str) -> str:
    """Lines of C in which a body's variables are its own, whatever a compiler means by them.

    Every compiler has macros of its own, such as `M_PI` and `linux`, and PoCL has one for each
    built-in function.
    """
    names = [*(body.inputs if body.index is None else body.index), *body.outputs]
    names += [*body.scalars, *body.constants]
    return replaced("\n".join(lines), {name: f"hal_local_{name}" for name in names})
