"""A processor's own elementary functions, which vectorise where its library's would not."""

import re
from collections.abc import Iterator

from hal.kernels.text import read_source

_BOTH = "exp expm1 sinh cosh tanh log log2 log10 log1p asinh acosh atanh atan2 atan asin acos"
_BOTH += " hypot nextafter fmod"
_ONLY_FLOAT = "sin cos tan erf erfc pow"
_OF_TWO = ("atan2", "fmod", "pow", "hypot", "nextafter")


def elementary_functions(*, replaces_library: bool) -> Iterator[str]:
    """Parts of a prelude. Operators call these functions as in `HAL_OWN(exp, (x))`.

    With `replaces_library`, all other code gets them too, by their usual names.
    """
    yield read_source("hal.kernels", "source/activations.h")
    generic = read_source("hal.kernels", "source/elementary.h")
    for kind, bits, suffix in [("float", 32, "f"), ("double", 64, "")]:
        macros = f"""#define T {kind}
            #define WORD hal_uint{bits}
            #define OWN(name) hal_##name##_{kind}
            #define BUILT_IN(name) __builtin_##name{"##" * bool(suffix)}{suffix}"""
        yield from (macros, generic)
        yield from map("#undef {}".format, re.findall(r"#define (\w+)", macros + generic))
    yield read_source("hal.kernels", "source/single.h")
    for name in f"{_BOTH} {_ONLY_FLOAT}".split():
        given, total = ("x, y", "(x) + (y)") if name in _OF_TWO else ("x", "x")
        if name in _ONLY_FLOAT.split():
            head = f"double hal_{name}_double(double {given.replace(', ', ', double ')})"
            yield f"HAL_FUNCTION {head} {{ return {name}({given}); }}"
        # Compilers simplify `pow` with the constants in users' kernels.
        if replaces_library and name != "pow":
            chosen = f"_Generic({total}, float: hal_{name}_float, default: hal_{name}_double)"
            yield f"#undef {name}\n#define {name}({given}) {chosen}({given})"
