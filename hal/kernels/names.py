"""The names that a kernel's arguments may have."""

import re
from collections.abc import Iterable

from hal.core.errors import ArgumentError
from hal.core.operator import Body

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
_RENAMED_KEYWORD = re.compile(r"char(16|32)_t|image[123]d_\w*t|vec_step")  # Of C++ and OpenCL C.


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


def hiding_macros(names: Iterable[str], *lines: str) -> str:
    """Lines of C in which the names are free, and after which each macro is as it was.

    Every compiler has macros of its own, such as `M_PI` and `linux`, and PoCL has one for each
    built-in function.
    """
    hidden = [name for name in names if name != "defined"]  # It is no macro, and #undef refuses it.
    return "\n".join(
        [
            *(f'#pragma push_macro("{name}")\n#undef {name}' for name in hidden),
            *lines,
            *(f'#pragma pop_macro("{name}")' for name in hidden),
        ]
    )


def in_scope_of(body: Body, *lines: str) -> str:
    """Lines of C in which a body's names are its own, whatever a compiler means by them."""
    variables = [*(body.inputs if body.index is None else body.index), *body.outputs]
    variables += [*body.scalars, *body.constants]
    keywords = filter(_RENAMED_KEYWORD.fullmatch, variables)
    renamed = (f"#define {name} hal_local_{name}" for name in keywords)
    return hiding_macros(dict.fromkeys([*body.inputs, *variables]), *renamed, *lines)
