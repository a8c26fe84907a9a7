"""The text that precedes every program of the `cpu` device."""

import re
from collections.abc import Iterator

from hal.backend import C_PRELUDE, read_source

_BOTH = "exp expm1 sinh cosh tanh log log2 log10 log1p asinh acosh atanh atan2 atan asin acos"
_ONLY_FLOAT = "sin cos tan erf erfc fmod pow"


def prelude_parts() -> Iterator[str]:
    """Macros put our elementary functions in place of the C library's."""
    yield from (C_PRELUDE, read_source("hal.kernels", "source/activations.h"))
    generic = read_source("hal_cpu", "source/elementary.h")
    for kind, word in [("float", "uint32_t"), ("double", "uint64_t")]:
        yield f"#define T {kind}\n#define WORD {word}\n#define OWN(name) hal_##name##_{kind}"
        yield generic
        yield from map(
            "#undef {}".format, ["T", "WORD", "OWN", *re.findall(r"define (\w+)", generic)]
        )
    yield read_source("hal_cpu", "source/single.h")
    for name in f"{_BOTH} {_ONLY_FLOAT}".split():
        given = "x, y" if name in ("atan2", "fmod", "pow") else "x"
        wide = f"hal_{name}_double" if name in _BOTH.split() else name
        chosen = (
            f"_Generic(({given.replace(',', ') + (')}), float: hal_{name}_float, default: {wide})"
        )
        # Compilers simplify `pow` with the constants in users' kernels, so only operators get ours.
        macro = "HAL_POW" if name == "pow" else name
        yield f"#undef {macro}\n#define {macro}({given}) {chosen}({given})"
