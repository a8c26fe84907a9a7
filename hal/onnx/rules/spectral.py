"""Fourier transforms, as products with tables. A complex number is a last axis of two."""

import math
from typing import Any

import numpy as np

from hal.base import Array, DType, ModelError, ShapeError
from hal.core import FilterGeometry
from hal.graph import OnnxNode, onnx_dtype
from hal.graph.symbol import table
from hal.ops.algebra import Expr
from hal.ops.checks import require_dtype, require_shape
from hal.ops.composition import Maybe, rule
from hal.symbolic.integers import as_axis, as_integer, as_integers

_LONGEST_DIRECT = 512  # Up to here one large GEMM beats two thin ones and their copies.


def _table(beside: Expr, shape: tuple[int, ...], dtype: DType, *call: Any) -> Expr:
    """What the host computes from sizes and attributes, by a function with its arguments."""
    beside.graph.reserve(2 * math.prod(shape))
    return Expr(beside.graph, table(shape, dtype, *call))


def _turns(rows: int, columns: int, length: int, sign: int) -> Array:
    """The 2 x 2 matrix that multiplies by each root of unity: (rows, 2, columns, 2)."""
    angles = sign * 2 * np.pi / length * (np.outer(range(rows), range(columns)) % length)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([np.stack([cos, sin], 2), np.stack([-sin, cos], 2)], 1)


def _transformed(x: Expr, bins: int, sign: int) -> Expr:
    """The first bins of the last axis but one. A long one is factored, by the four-step method."""
    *batch, length, parts = x.shape

    def turns(rows: int, columns: int) -> Expr:
        return _table(x, (rows, 2, columns, 2), x.dtype, _turns, rows, columns, length, sign)

    factors = range(math.isqrt(length), 1, -1) if length > _LONGEST_DIRECT else ()
    if not (outer := next((k for k in factors if not length % k), 0)):
        matrix = turns(length, bins)[:, :parts].reshape(length * parts, 2 * bins)
        return (x.reshape(*batch, length * parts) @ matrix).reshape(*batch, bins, 2)
    inner = length // outer
    y = _transformed(x.reshape(*batch, outer, inner, parts).moveaxis(-3, -2), outer, sign)
    twiddles = turns(inner, outer)
    y = y[..., :1] * twiddles[:, 0] + y[..., 1:] * twiddles[:, 1]
    y = _transformed(y.moveaxis(-3, -2), inner, sign)
    return y.moveaxis(-3, -2).reshape(*batch, length, 2)[..., :bins, :]


def _require_complex(x: Expr) -> None:
    require_dtype("it", x, kinds="f")
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ShapeError(f"the last axis of {x.shape} must hold a real or a complex number")


@rule("DFT", widens=True)
def _dft(node: OnnxNode, x: Expr, stated: int | None, axis: int | None) -> Expr:
    """A length with a prime factor above about 5,000 is refused."""
    _require_complex(x)
    default = node.attributes.get("axis", 1 if node.opset < 20 else -2)
    if (along := as_axis(default if axis is None else axis, x.ndim)) == x.ndim - 1:
        raise ModelError("its axis cannot be the last, which holds the complex numbers")
    is_inverse, is_onesided = (bool(node.attributes.get(k)) for k in ("inverse", "onesided"))
    x, is_to_real = x.moveaxis(along, -2), is_inverse and is_onesided
    natural = 2 * (x.shape[-2] - 1) if is_to_real else x.shape[-2]
    length = int(as_integer(natural if stated is None else stated, "its length", minimum=1))
    if is_to_real:  # The missing half would add the same real part again.
        counts = _table(x, (length, 1), x.dtype, _counts, length)
        y = _transformed(x.resized(-2, length) * counts, length, 1)[..., :1]
    else:
        bins = length // 2 + 1 if is_onesided else length
        y = _transformed(x.resized(-2, length), bins, 1 if is_inverse else -1)
    return (y / length if is_inverse else y).moveaxis(-2, along)


def _counts(length: int) -> Array:
    return np.sign(length - 2 * np.arange(length)) + (np.arange(length) > 0)


@rule("STFT", widens=True)
def _stft(x: Expr, step: int, window: Maybe, stated: int | None, *, onesided: bool = True) -> Expr:
    x = x[..., None] if x.ndim == 2 else x  # As PyTorch exports it.
    require_shape("it", "a signal", x, "batch, length, parts")
    _require_complex(x)
    length = stated if stated is not None else window.size if window else x.shape[1]
    length, hop = map(int, as_integers((length, step), "a frame's length or step", minimum=1))
    frames = x.mT.windows(FilterGeometry((length,), (hop,), (1,), (0,), (0,))).moveaxis(1, -1)
    frames = frames * window.reshape(length, 1) if window else frames
    return _transformed(frames, length // 2 + 1 if onesided else length, -1)


@rule("MelWeightMatrix")
def _mel_matrix(node: OnnxNode, bands: int, length: int, rate: int, low: Expr, high: Expr) -> Expr:
    sizes = list(map(int, as_integers((bands, length, rate), "a size", minimum=1)))
    edges = [node.graph.value(x.reshape().symbol).item() for x in (low, high)]
    if not 0 <= edges[0] < edges[1] <= sizes[2]:
        raise ModelError(
            f"there is no band from {edges[0]} to {edges[1]} Hz at a rate of {sizes[2]}"
        )
    dtype = onnx_dtype(node.attributes.get("output_datatype", 1), "output_datatype")
    return _table(low, (sizes[1] // 2 + 1, sizes[0]), dtype, _triangles, *sizes, *edges)


def _triangles(bands: int, length: int, rate: int, low: float, high: float) -> Array:
    mels = np.linspace(math.log1p(low / 700), math.log1p(high / 700), bands + 2, endpoint=False)
    edges, bins = (length + 1) * 700 * np.expm1(mels) // rate, np.arange(length // 2 + 1)[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    sides = np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre))
    return np.where(bins == centre, 1, np.nan_to_num(sides).clip(0))
