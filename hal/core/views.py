"""Making a view again without working out its layout, which takes longer than a small kernel."""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

from hal.symbolic.expression import assumptions

F = TypeVar("F", bound=Callable[..., Any])

_KEPT = 1024
_LITERALS = re.compile(r"(?:[-\d\s,:()\[\]{}]|slice|None|Ellipsis|'axis')*")


def remembered(make_view: F) -> F:
    """Decorate a function of a tensor, and of integers and slices, whose result may be a view.

    The arguments are compared as text, since a slice has no hash, and True would equal 1.
    """
    known: dict[tuple[str, int, str], tuple[Any, str]] = {}

    @functools.wraps(make_view)
    def call(x: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if assumptions() or not hasattr(x, "_room"):  # Sizes may be symbolic, or x no tensor.
            return make_view(x, *arguments, **keywords)
        key = (x.placement, x._origin, f"{arguments}{keywords}" if keywords else repr(arguments))
        if found := known.get(key):
            view = object.__new__(type(x))
            view.block, view.allocation, view.device = x.block, x.allocation, x.device
            view._origin, view._room, (view.layout, view.placement) = x._origin, x._room, found
            return view
        view = make_view(x, *arguments, **keywords)
        if view.allocation is x.allocation and _LITERALS.fullmatch(key[2]):
            if len(known) >= _KEPT:
                known.clear()
            known[key] = view.layout, view.placement
        return view

    return cast(F, call)
