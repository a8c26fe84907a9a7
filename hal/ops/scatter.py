"""Writing updates into a copy of a tensor, and the ONNX operators that come down to that."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal.base import HALVES, Array, DTypeError, ShapeError, is_float
from hal.core import Case, Kernel, KernelOperator, Layout, Passes, Problem
from hal.kernels.portable import build_portable
from hal.kernels.user import PortableKernel, portable_kernel
from hal.ops.algebra import Expr
from hal.ops.checks import require_dtype, require_shape
from hal.ops.composition import Axis, Integers, Maybe, OnnxNode, rule
from hal.ops.elementwise import Copy
from hal.ops.filters import stated_geometry
from hal.ops.gathers import checked, checked_along, flat_indices
from hal.ops.reduction import ReduceMax, ReduceMin, ReduceProd, ReduceSum
from hal.symbolic.integers import ceil_div

_RUN, _ROUNDING = 256, ("add", "mul")
_KINDS = {"add": ReduceSum, "mul": ReduceProd, "max": ReduceMax, "min": ReduceMin}
_REDUCTIONS: dict[str, tuple[str, Any]] = {"none": ("b", lambda a, b: b)}
_REDUCTIONS |= {name: (kind.combine, kind.ufunc) for name, kind in _KINDS.items()}


@functools.cache
def _kernel(reduction: str, width: int) -> PortableKernel:
    """A point takes a run of `width` neighbours along the last axis."""
    return portable_kernel(
        "scatter",
        f"""
        for (hal_int64 m = part * length; m < (part + 1) * length; ++m) {{
          for (hal_int64 j = run * {width}; j < min((run + 1) * {width}, out_shape[2]); ++j) {{
            const hal_int64 at = indices(i, m, j);
            const updates_value a = out(i, at, j), b = updates(i, m, j);
            out(i, at, j) = {_REDUCTIONS[reduction][0]};
          }}
        }}""",
        index=("i", "part", "run"),
        inputs=("indices", "updates"),
        scalars="length",
        fill=0,
    )


@dataclass(frozen=True, kw_only=True)
class Scatter(KernelOperator):
    """Updates the middle of three axes, in order. An update whose index is outside is dropped."""

    name = "hal_scatter"
    reduction: str = "none"
    is_distinct: bool = False
    """Whether no cell is named twice, so that all updates can be made at once."""

    def infer(self, x: Layout, indices: Layout, updates: Layout) -> Layout:
        require_dtype(self.name, x, updates)
        require_dtype(self.name, indices, kinds="i")
        if x.dtype in HALVES and self.reduction in _ROUNDING:
            raise DTypeError(f"each update would be rounded to {x.dtype}; use float32")
        require_shape(self.name, "x", x, "outer, cells, inner")
        require_shape(self.name, "updates", updates, (x.shape[0], "updates", x.shape[2]))
        require_shape(self.name, "indices", indices, updates.shape)
        return Layout.dense(x.shape, x.dtype)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        result, combine = x.copy(), _REDUCTIONS[self.reduction][1]
        for at, values in zip(indices.swapaxes(0, 1), updates.swapaxes(0, 1), strict=True):
            i, j = np.nonzero((at >= 0) & (at < x.shape[1]))
            result[i, at[i, j], j] = combine(result[i, at[i, j], j], values[i, j])
        return result

    def build(self, problem: Problem[Any]) -> Kernel:
        x, indices, updates = problem.inputs
        outer, count, inner = updates.shape
        parts, length = (count, 1) if self.is_distinct else (1, count)
        kernels = [build_portable(Problem(Copy(), (x,), problem.outputs))]
        if updates.size:
            arguments = {"indices": indices, "updates": updates, "out": problem.out}
            width = 1 if problem.device.info.is_gpu or inner == 1 else _RUN
            kernel, window = _kernel(self.reduction, width), (outer, parts, ceil_div(inner, width))
            kernels.append(kernel.build(window, {**arguments, "length": length}))
        return Passes(kernels, problem.outputs)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        repeated = ((2, 4, 3), np.arange(54).reshape(2, 9, 3) * 5 % 7 - 1, (2, 9, 3))
        yield Case("the last update wins", cls(), repeated, dtypes=["float32"])
        yield Case("repeats add up", cls(reduction="add"), repeated, dtypes=["int32"])


def scattered(x: Expr, axis: int, indices: Expr, updates: Expr, **options: Any) -> Expr:
    """`indices` broadcast to the updates, which differ from `x` in the extent of `axis` alone."""
    lines = indices.broadcast_to(updates.shape).around(axis)
    return x.around(axis).apply(Scatter(**options), lines, updates.around(axis)).reshape(*x.shape)


def _reduced(node: OnnxNode, x: Expr, axis: int, indices: Expr, updates: Expr) -> Expr:
    if (reduction := node.choice("reduction", *_REDUCTIONS, "mean")) != "mean":
        old, new = (x.wide, updates.wide) if reduction in _ROUNDING else (x, updates)
        return scattered(old, axis, indices, new, reduction=reduction).astype(x.dtype)
    ones = [x.wide.full(one.shape, 1) for one in (x, updates)]
    pairs = [(x.wide, updates.wide), ones]
    sums, counts = (scattered(old, axis, indices, new, reduction="add") for old, new in pairs)
    return (sums / counts).astype(x.dtype) if is_float(x.dtype) else sums // counts


def _scatter(node: OnnxNode, x: Expr, indices: Expr, updates: Expr, *, axis: Axis = 0) -> Expr:
    """Updates of one cell are made in their order. An index out of range raises `BoundsError`."""
    require_shape("it", "updates", updates, indices.shape)
    indices = checked_along(indices, x.shape, axis)
    for k in (k for k in range(x.ndim) if k != axis):
        indices, updates = indices.resized(k, x.shape[k], -1), updates.resized(k, x.shape[k])
    return _reduced(node, x, axis, indices, updates)


_by_element = [rule(name)(_scatter) for name in ("Scatter", "ScatterElements")]


@rule("ScatterND")
def _scatter_nd(node: OnnxNode, x: Expr, indices: Expr, updates: Expr) -> Expr:
    """Updates of one cell are made in their order. An index out of range raises `BoundsError`."""
    flat, depth = flat_indices(indices, x.shape), indices.shape[-1]
    require_shape("it", "updates", updates, (*flat.shape, *x.shape[depth:]))
    rows = x.reshape(math.prod(x.shape[:depth]), width := math.prod(x.shape[depth:]))
    y = _reduced(node, rows, 0, flat.reshape(flat.size, 1), updates.reshape(flat.size, width))
    return y.reshape(*x.shape)


@rule("TensorScatter")
def _update(node: OnnxNode, cache: Expr, update: Expr, starts: Maybe, *, axis: Axis = -2) -> Expr:
    if not axis or update.ndim != cache.ndim or update.shape[axis] > cache.shape[axis]:
        raise ShapeError(f"an update of {update.shape} does not fit axis {axis} of {cache.shape}")
    places = cache.arange(update.shape[axis], cache.ndim - 1 - axis)
    if starts:
        places += starts.astype(np.int64).reshape(cache.shape[0], *[1] * (cache.ndim - 1))
    if node.choice("mode", "linear", "circular") == "circular":
        places %= cache.shape[axis]
    places = checked(places, cache.shape, axis, wraps=False)
    return scattered(cache, axis, places, update, is_distinct=True)


@rule("MaxUnpool")
def _max_unpool(node: OnnxNode, x: Expr, indices: Expr, output_shape: Integers) -> Expr:
    geometry = stated_geometry(node, node.attributes["kernel_shape"])
    require_shape("it", "x", x, ("N", "C", *["pixels"] * len(geometry.size)))
    require_shape("it", "indices", indices, x.shape)
    axes = zip(x.shape[2:], geometry.stride, geometry.size, geometry.padding, strict=True)
    image = [(extent - 1) * step + size - sum(sides) for extent, step, size, sides in axes]
    whole = Layout.dense(output_shape or (*x.shape[:2], *image), x.dtype)
    places = checked(indices.reshape(x.size), (whole.size,), 0, wraps=False)
    return scattered(x.full([whole.size], 0), 0, places, x.reshape(x.size)).reshape(*whole.shape)
