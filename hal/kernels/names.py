"""The names that a kernel's arguments may have."""

import re
from collections.abc import Iterable

from hal.core.errors import ArgumentError

_RESERVED = """
INFINITY NAN alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl
concept const const_cast constant constexpr continue decltype default delete do double dynamic_cast
else enum explicit export extern false float for friend generic global goto half if inline int
kernel local long max min mutable namespace new noexcept not not_eq nullptr operator or or_eq pipe
private protected public read_only read_write real register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local
throw true try typedef typeid typename typeof uchar uint ulong union unsigned ushort using virtual
void volatile wchar_t while write_only xor xor_eq
"""
_reserved_words = frozenset(_RESERVED.split())


def check_names(names: Iterable[str]) -> None:
    """Raise unless the names are distinct and usable in C, OpenCL C and CUDA alike."""
    seen = set()
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"(?!hal_|HAL_)[A-Za-z]\w*", name, re.A):
            raise ArgumentError(f"{name!r} must be a C identifier that does not start with hal_")
        if name in _reserved_words:
            raise ArgumentError(f"{name!r} is a reserved word in C, OpenCL or CUDA; rename it")
        if name in seen:
            raise ArgumentError(f"the name {name!r} is used twice")
        seen.add(name)
