"""The names that a function's code uses."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple


class Uses(NamedTuple):
    """The names that some code uses, with those of the functions that are defined in it."""

    names: frozenset[str]
    """Whatever may be an attribute's name."""
    stored: frozenset[str]
    """The attributes and globals that the code assigns or deletes."""
    globals: tuple[str, ...]
    called: frozenset[str]
    """The globals that the code calls directly."""
    imports: tuple[str, ...]


@functools.lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    constants = list(_constants(code))
    codes = [one for one in constants if isinstance(one, CodeType)]
    steps = [step for one in codes for step in dis.get_instructions(one)]

    def named(*kinds: str) -> list[str]:
        return [step.argval for step in steps if step.opname in kinds]

    strings = (one for one in constants if isinstance(one, str) and one.isidentifier())
    read = named("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
    return Uses(
        names=frozenset(strings).union(*(one.co_names for one in codes)),
        stored=frozenset(named("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL")),
        globals=tuple(dict.fromkeys(read)),
        # The argument's lowest bit prepares a call.
        called=frozenset(x.argval for x in steps if x.opname == "LOAD_GLOBAL" and (x.arg or 0) & 1),
        imports=tuple(named("IMPORT_NAME")),
    )


def _constants(value: object) -> Iterator[object]:
    """A value, and all the constants in it if it is code or a tuple."""
    yield value
    if isinstance(value, CodeType | tuple):
        for one in value.co_consts if isinstance(value, CodeType) else value:
            yield from _constants(one)
