"""Scans on a GPU, with a work-group for each part of a line along their axis."""

from collections.abc import Iterator
from typing import Any

from hal.base import compute_type
from hal.core import Case, Kernel, Layout, Passes, Shape, Tensor, Uniform, Window, WorkGroups
from hal.core.problem import Candidate, Problem
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.text import read_source
from hal.ops.scan import CumulativeProd, CumulativeSum
from hal.symbolic.integers import as_axis, ceil_div
from hal.tuned.conditions import offer
from hal.tuned.rows import groups_suit

_WARP, _GROUP_SIZE = 32, 256
_EACH = 8  # The elements of a part that one work-item takes.
_PART = _EACH * _GROUP_SIZE


def candidates(groups: WorkGroups) -> Iterator[Candidate]:
    if groups.max_size < _GROUP_SIZE:
        return
    short = [Uniform((3, 77, 5), 0.9, 1.1)]
    for kind in (CumulativeSum, CumulativeProd):
        cases = [*kind.cases(), Case("short lines", kind(axis=1), short, dtypes=["float32"])]
        yield offer(f"{kind.name}.groups", _scan, _needs_long_lines, suits=_suits, cases=cases)


def _needs_long_lines(problem: Problem[Any]) -> str | None:
    return "its lines are short" if problem.inputs[0].shape[_axis(problem)] < _WARP else None


def _suits(problem: Problem[Any]) -> bool:
    return groups_suit(problem.inputs[0], [_axis(problem)])


def _scan(problem: Problem[CumulativeSum | CumulativeProd]) -> Kernel:
    (x,), out, axis = problem.inputs, problem.out, _axis(problem)
    identity, real = problem.operator.identity, compute_type([x.dtype])

    def in_parts(y: Tensor, length: int) -> Shape:
        return (*y.shape[:axis], ceil_div(y.shape[axis], length), *y.shape[axis + 1 :])

    def scan(source: Tensor, y: Tensor, length: int, **carries: Tensor) -> Kernel:
        binding = Binding(
            inputs={"x": source, **carries},
            outputs={"out": y},
            scalars={"length": (length,)},
            computes_in=real,
            may_narrow=True,
        )
        size = _WARP if x.shape[axis] <= _EACH * _WARP else _GROUP_SIZE
        defines: dict[str, int | str] = {
            "AXIS": axis,
            "IDENTITY": identity,
            "OPERATOR": "*" if identity else "+",
            "EACH": _EACH,
            "ONLY_TOTALS": int(source is x and y is not out),
            "HAS_CARRIES": int(bool(carries)),
        }
        text = Source(read_source("hal.tuned", "source/scan.c"), "scan", defines, size)
        window = Window.over([*in_parts(source, length), size])
        return SourceKernel(text, binding, window=window)

    if x.shape[axis] <= _PART:
        return Passes([scan(x, out, _PART)], [out])
    totals, carries = problem.scratch(*[Layout.dense(in_parts(x, _PART), real)] * 2)
    kernels = [
        scan(x, totals, _PART),
        scan(totals, carries, totals.shape[axis]),
        scan(x, out, _PART, carries=carries),
    ]
    return Passes(kernels, [out])


def _axis(problem: Problem[Any]) -> int:
    return as_axis(problem.operator.axis, problem.out.ndim)
