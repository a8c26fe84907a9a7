"""What the operator families share: checks for shape rules, and their bodies' source."""

from collections.abc import Sequence
from typing import Any

from hal.base import DTypeError, ModelError, ShapeError, is_float
from hal.core import Body, Layout, Strided
from hal.kernels.text import read_source
from hal.symbolic.integers import as_axis

_KINDS = {"f": "floats", "i": "signed integers", "iu": "integers", "b": "bool"}
_KINDS["iub"] = "integers or bool"


def body_source(name: str) -> str:
    return read_source("hal.ops", f"bodies/{name}.c")


def body_from(name: str, *inputs: str, index: tuple[str, ...] = (), **parts: Any) -> Body:
    """A `Body` whose source is the file bodies/<name>.c, and which indexes its inputs."""
    return Body(source=body_source(name), inputs=inputs, index=index, **parts)


def require_shape(owner: str, name: str, x: Layout | Strided, shape: Sequence[int | str]) -> None:
    """An axis with a name may have any extent: `shape` is ("N", 4), or only names, as "N, C"."""
    shape = shape.split(", ") if isinstance(shape, str) else shape
    pairs = zip(x.shape, shape, strict=False)
    if x.ndim != len(shape) or any(type(one) is not str and n != one for n, one in pairs):
        wanted = str(tuple(shape)).replace("'", "")
        raise ShapeError(f"{owner} takes {name} of shape {wanted}, not {x.shape}")


def require_dtype(operator: str, *layouts: Layout | Strided, kinds: str = "fiub") -> None:
    """The inputs must share one dtype, of one of NumPy's `kinds`."""
    dtype = layouts[0].dtype
    if any(layout.dtype != dtype for layout in layouts):
        listed = ", ".join(str(layout.dtype) for layout in layouts)
        raise DTypeError(f"{operator} takes inputs of one dtype, not {listed}")
    if ("f" if is_float(dtype) else dtype.kind) not in kinds:
        raise DTypeError(f"{operator} takes {_KINDS.get(kinds, 'numbers')}, not {dtype}")


def distinct_axes(listed: Sequence[int] | None, rank: int) -> list[int]:
    """A node's axes, counted from the front. None stands for all."""
    axes = [as_axis(axis, rank) for axis in (range(rank) if listed is None else listed)]
    if len(set(axes)) != len(axes):
        raise ModelError(f"axes {listed} name an axis twice")
    return axes
