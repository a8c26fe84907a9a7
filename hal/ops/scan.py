"""Running sums."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hal.core.case import Case
from hal.core.dtypes import Array
from hal.core.integers import as_axis
from hal.core.kernel import Kernel
from hal.core.layout import Layout
from hal.core.operator import Operator
from hal.core.problem import Problem
from hal.core.rounding import Rounding
from hal.kernels.user import scan_kernel
from hal.ops.checks import require_dtype

_SUM = scan_kernel("sum", "out = x;", combine="a.out += b.out;", identity={"out": 0}, inputs="x")


@dataclass(frozen=True, kw_only=True)
class CumulativeSum(Operator):
    name = "hal_cumulative_sum"
    axis: int

    def infer(self, x: Layout) -> Layout:
        require_dtype(self.name, x, kinds="fiu")
        as_axis(self.axis, x.ndim)
        return Layout.dense(x.shape, x.dtype, x.order)

    def reference(self, x: Array) -> Array:
        return np.cumsum(x, self.axis, x.dtype)

    def tolerance(self, rounding: Rounding, x: Array) -> Array:
        return rounding.summed(self.reference(np.abs(x)), x.shape[self.axis])

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("lines of several parts", cls(axis=1), [(2, 2500)], dtypes=["float32"])


def by_scan(problem: Problem[CumulativeSum]) -> Kernel:
    arguments = {"x": problem.inputs[0], "out": problem.out, "axis": problem.operator.axis}
    return _SUM.build(None, arguments, problem.scratch)
