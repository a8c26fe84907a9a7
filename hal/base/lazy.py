"""Names that a module imports at their first use."""

import dis
import functools
import importlib
import itertools
import sys
from collections.abc import Callable
from typing import Any


def lazy_imports(module_name: str) -> Callable[[str], Any]:
    """A `__getattr__` for the calling module, which makes its imports under `TYPE_CHECKING`."""
    module, code = sys.modules[module_name], sys._getframe(1).f_code

    @functools.cache
    def sources() -> dict[str, str]:
        """The module of each name, from the bytecode, since an installation may lack the source."""
        found = {}
        for step, following in itertools.pairwise(dis.get_instructions(code)):
            if step.opname == "IMPORT_NAME":
                source = step.argval
            elif step.opname == "IMPORT_FROM" and following.argval == step.argval:
                found[step.argval] = source
        return found

    def find(name: str) -> Any:
        if name == "__all__":
            return sorted(sources())
        if name.startswith("_") or name not in sources():
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        if (source := sources()[name]) == module_name:
            return importlib.import_module(f"{source}.{name}")
        return vars(module).setdefault(name, getattr(importlib.import_module(source), name))

    return find
