"""Matrix multiplication."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hal.base import Array, ShapeError
from hal.core import Body, Case, Layout, Operator, Rounding, Tensor, Uniform, broadcast_shapes
from hal.ops.checks import body_from, require_dtype
from hal.ops.eager import run_now


@dataclass(frozen=True, kw_only=True)
class Matmul(Operator):
    name = "matmul"

    def infer(self, a: Layout, b: Layout) -> Layout:
        require_dtype(self.name, a, b, kinds="fiu")
        if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
            raise ShapeError(f"matmul cannot multiply shapes {a.shape} and {b.shape}")
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        columns = b.shape[-1:] if b.ndim > 1 else ()
        return Layout.dense((*batch, *a.shape[-2:-1], *columns), a.dtype)

    def reference(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)

    def portable(self, a: Layout, b: Layout) -> Body:
        return body_from("matmul", "a", "b")

    def operations(self, a: Layout, b: Layout) -> int:
        return 2 * self.infer(a, b).size * a.shape[-1]

    def tolerance(self, rounding: Rounding, a: Array, b: Array) -> Array:
        return rounding.summed(np.abs(a) @ np.abs(b), a.shape[-1])

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("plain", cls(), [(3, 5), (5, 2)])
        yield Case("a partial last tile", cls(), [(67, 35), (35, 131)])
        yield Case("no rows", cls(), [(0, 5), (5, 2)])
        single, halves = ["float32"], ["float16", "bfloat16"]
        yield Case("an empty sum", cls(), [(3, 0), (0, 2)], dtypes=single)
        yield Case("stacks that broadcast", cls(), [(2, 1, 3, 5), (4, 5, 6)], dtypes=single)
        yield Case("a vector", cls(), [(3, 5), (5,)], dtypes=single)
        yield Case("epilogue", cls(), [(7, 9), (9, 70)], dtypes=single, fused=True)
        deep = [(2, 3, 384), (384, 5)]
        yield Case("few, long sums", cls(), deep, dtypes=[*single, "float16"], fused=True)
        long = [Uniform(shape, 0.5, 1) for shape in [(3, 4099), (4099, 5)]]
        yield Case("a long sum, accumulated in float32", cls(), long, dtypes=halves)


def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product, by NumPy's rules for vectors and for stacks of matrices."""
    return run_now("matmul", a, b, out=out)
