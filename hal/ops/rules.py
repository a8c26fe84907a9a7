"""What the operator families share: checks for shape rules, and their bodies' source."""

from hal.core.errors import DTypeError, ShapeError
from hal.core.layout import Layout
from hal.kernels.text import read_source


def body_source(name: str) -> str:
    return read_source("hal.ops", f"bodies/{name}.c")


def require_axes(operator: str, name: str, layout: Layout, axes: str) -> None:
    """`axes` names each axis, as in "N, C, H, W"."""
    if layout.ndim != len(axes.split(",")):
        raise ShapeError(f"{operator} takes {name} of shape ({axes}), not {layout.shape}")


def require_dtype(operator: str, *layouts: Layout, kinds: str = "fiub") -> None:
    """The inputs must share one dtype, of one of NumPy's `kinds`."""
    dtype = layouts[0].dtype
    if any(layout.dtype != dtype for layout in layouts):
        listed = ", ".join(str(layout.dtype) for layout in layouts)
        raise DTypeError(f"{operator} takes inputs of one dtype, not {listed}")
    if dtype.kind not in kinds:
        wanted = "float16, float32 or float64" if kinds == "f" else "numbers"
        raise DTypeError(f"{operator} takes {wanted}, not {dtype}")
