"""The standard's linear algebra.

Products and norms run on the device. Factorisations, and what follows from them, are LAPACK's: they
copy their operands to the host and their results back, and may raise NumPy's `LinAlgError`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hal.array import operands
from hal.array.creation import eye
from hal.array.manipulation import astype, squeeze, stack
from hal.array.operands import as_floats, checked
from hal.array.rearranging import matrix_transpose, tensordot, unstack
from hal.array.reductions import matmul, vecdot
from hal.base import ArgumentError, ShapeError
from hal.core import Tensor
from hal.core.arithmetic import Axes
from hal.kernels.user import reduced_axes
from hal.ops import norms
from hal.ops.terms import computed_as
from hal.symbolic.integers import as_integer
from hal.tracer.jit import eager


def _on_host(name: str) -> Callable[..., Any]:
    def copied(given: Any) -> Any:
        return np.asarray(given, computed_as(given.dtype)) if isinstance(given, Tensor) else given

    @functools.wraps(function := getattr(np.linalg, name))
    def call(x: Tensor, /, *others: Any, **options: Any) -> Any:
        keywords = {key: copied(one) for key, one in options.items()}
        found = function(*map(copied, (checked(x), *others)), **keywords)
        back = [x.device.tensor(y)[()] for y in (found if isinstance(found, tuple) else [found])]
        return type(found)(*back) if isinstance(found, tuple) else back[0]

    call.__doc__, call.__module__ = f"NumPy's `linalg.{name}`, on the host.", __name__
    return call


cholesky, qr, svd, svdvals = map(_on_host, ("cholesky", "qr", "svd", "svdvals"))
eigh, eigvalsh, det, slogdet = map(_on_host, ("eigh", "eigvalsh", "det", "slogdet"))
inv, pinv, solve, matrix_rank = map(_on_host, ("inv", "pinv", "solve", "matrix_rank"))


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    if checked(x1).ndim != 1 or checked(x2).ndim != 1:
        raise ShapeError(f"outer takes vectors, not shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


@eager
def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    a, b = unstack(x1, axis=axis), unstack(x2, axis=axis)
    if not len(a) == len(b) == 3:
        raise ShapeError(f"cross needs 3 elements along axis {axis} of {x1.shape} and {x2.shape}")
    return stack([a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2] for k in range(3)], axis=axis)


@eager
def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    corner = checked(x).mT[..., max(offset, 0) :, max(-offset, 0) :]
    *outer, down, across = corner.layout.element_strides
    shape, strides = (*x.shape[:-2], min(corner.shape[-2:])), (*outer, down + across)
    return corner.with_layout(replace(corner.layout, shape=shape, element_strides=strides)).copy()


@eager
def trace(x: Tensor, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    return diagonal(x, offset=offset).sum(-1, dtype=dtype)


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    if checked(x).mT.shape != x.shape:
        raise ShapeError(f"matrix_power takes square matrices, not shape {x.shape}")
    if (n := as_integer(n, "n")) < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        power = x if n else eye(x.shape[-1], dtype=x.dtype, device=x.device)
        return power.broadcast_to(x.shape).copy()
    half = matrix_power(x, n // 2)
    return half @ half @ x if n % 2 else half @ half


@eager
def vector_norm(
    x: Tensor, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """No power overflows or underflows unless the norm itself does."""
    axes = reduced_axes(axis, (x := as_floats(x)).ndim)
    if math.isinf(ord):
        found = (abs(x).max if ord > 0 else abs(x).min)(axes, keepdims=True)
    elif ord <= 0:
        found = (abs(x) ** ord if ord else astype(x != 0, x.dtype)).sum(axes, keepdims=True)
        found = found ** (1 / ord) if ord else found
    else:
        found = operands.trace().compose(
            lambda x: norms.norm(x.wide, ord, *axes).astype(x.dtype), x
        )
    return found if keepdims else squeeze(found, axes)


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """The orders 2, -2 and "nuc" need the singular values, and so the host."""
    if ord == "fro":
        found = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        found = svdvals(x).sum(-1)
    elif isinstance(ord, str) or abs(ord) not in (1, 2, math.inf):
        raise ArgumentError(f'ord is "fro", "nuc", or plus or minus 1, 2 or infinity, not {ord!r}')
    else:
        sizes = svdvals(x) if abs(ord) == 2 else abs(checked(x)).sum(-2 if abs(ord) == 1 else -1)
        found = sizes.max(-1) if ord > 0 else sizes.min(-1)
    return found[..., None, None] if keepdims else found


__all__ = ["matmul", "matrix_transpose", "tensordot", "vecdot"]
_OWN = [name for name, x in globals().items() if getattr(x, "__module__", "") == __name__]
__all__ += [name for name in _OWN if name[0] != "_"]
