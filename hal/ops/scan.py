"""Running sums and products."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hal.base import Array
from hal.core import Case, Kernel, KernelOperator, Layout, Problem, Rounding, Uniform
from hal.graph import OnnxRule
from hal.kernels.user import PortableKernel, scan_kernel
from hal.ops.algebra import Expr
from hal.ops.checks import require_dtype
from hal.ops.composition import rule
from hal.symbolic.integers import as_axis


@functools.cache
def _scan(identity: int) -> PortableKernel:
    combine = "a.out *= b.out;" if identity else "a.out += b.out;"
    return scan_kernel("scan", "out = x;", combine=combine, identity={"out": identity}, inputs="x")


@dataclass(frozen=True, kw_only=True)
class _Cumulative(KernelOperator):
    identity: ClassVar[int]
    ufunc: ClassVar[np.ufunc]
    axis: int

    def infer(self, x: Layout) -> Layout:
        require_dtype(self.name, x, kinds="fiu")
        as_axis(self.axis, x.ndim)
        return Layout.dense(x.shape, x.dtype, x.order)

    def reference(self, x: Array) -> Array:
        return np.asarray(self.ufunc.accumulate(x, self.axis, x.dtype))

    def build(self, problem: Problem[Any]) -> Kernel:
        arguments = {"x": problem.inputs[0], "out": problem.out, "axis": self.axis}
        return _scan(self.identity).build(None, arguments, problem.scratch)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        lines = Uniform((2, 2500), 0.9, 1.1) if cls.identity else (2, 2500)
        yield Case("lines of several parts", cls(axis=1), [lines], dtypes=["float32"])


class CumulativeSum(_Cumulative):
    name, identity, ufunc = "hal_cumulative_sum", 0, np.add

    def tolerance(self, rounding: Rounding, x: Array) -> Array:
        return rounding.summed(self.reference(np.abs(x)), x.shape[self.axis])


class CumulativeProd(_Cumulative):
    name, identity, ufunc = "hal_cumulative_prod", 1, np.multiply

    def tolerance(self, rounding: Rounding, x: Array) -> Array:
        return rounding.computed(rounding.exact, x.shape[self.axis])


def _running(op_type: str, operator: type[_Cumulative]) -> OnnxRule:
    def lower(x: Expr, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Expr:
        extent = x.shape[axis := as_axis(axis, x.ndim)]
        directed, backwards = slice(None, None, -1 if reverse else 1), slice(None, None, -1)
        x = x.along(axis, directed)
        if exclusive:
            longer = x.along(axis, backwards).resized(axis, extent + 1, operator.identity)
            x = longer.along(axis, backwards).resized(axis, extent)
        return x.apply(operator(axis=axis)).along(axis, directed)

    return rule(op_type, widens=True)(lower)


_rules = [_running("CumSum", CumulativeSum), _running("CumProd", CumulativeProd)]
