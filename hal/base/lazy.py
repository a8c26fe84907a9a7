"""Names that a module imports at their first use."""

import ast
import functools
import importlib
import inspect
from collections.abc import Callable
from typing import Any


def lazy_imports(module_name: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module, which makes the imports in its first `if TYPE_CHECKING`."""
    module = importlib.import_module(module_name)

    @functools.cache
    def sources() -> dict[str, str]:
        statements = ast.parse(inspect.getsource(module)).body
        listed: Any = next(one for one in statements if isinstance(one, ast.If)).body
        return {alias.name: statement.module for statement in listed for alias in statement.names}

    def find(name: str) -> Any:
        if name == "__all__":
            own = (k for k, x in vars(module).items() if k[0] != "_" and not inspect.ismodule(x))
            return sorted({*own, *sources()})
        if name[0] == "_" or name not in sources():
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        if (source := sources()[name]) == module_name:
            return importlib.import_module(f"{source}.{name}")
        return vars(module).setdefault(name, getattr(importlib.import_module(source), name))

    return find
