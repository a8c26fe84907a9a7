"""Reductions that use the whole device, in an order that follows from the shape alone."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from hal.core import Candidate, Case, Device, Kernel, Problem, Uniform, broadcast_shapes
from hal.ops.arithmetic import Mul, Sqrt, Sub
from hal.ops.fusion import RowFusion
from hal.ops.reduction import COMBINING, ReduceMean, ReduceSum, Reduction
from hal.ops.terms import Term
from hal.tuned import rows, split_rows
from hal.tuned.conditions import is_gpu_like, offer

_ENOUGH_RESULTS = 64  # For a processor's threads.
_ENOUGH_IN_CACHE = 2  # If a row is read again, a thread that keeps it finds it in its cache.
_GROUPS_PER_UNIT, _WARP = 4, 32


def candidates(device: Device) -> Iterator[Candidate]:
    yield offer("hal_row_fusion.loops", rows.in_loops)
    has_groups = is_gpu_like(device)
    if has_groups:
        yield offer("hal_row_fusion.groups", rows.in_groups, priority=101, suits=_groups_suit)
    long = [Uniform((2, split_rows.SHORTEST + 5), 0.99, 1.01)]  # Even their product is in range.
    squares = (Term(Mul(), (0, 0)), Term(ReduceMean(axes=(1,)), (1,)), Term(Sqrt(), (2,)))
    norm = RowFusion(terms=squares, results=(1, 3), dtypes=(None, None))
    squared = (Term(ReduceMean(axes=(0,)), (0,)), Term(Sub(), (0, 1)), Term(Mul(), (2, 2)))
    spread = (*squared, Term(ReduceMean(axes=(0,)), (3,)), Term(Mul(), (2, 4)))
    centred = RowFusion(terms=spread, results=(1, 2, 5), dtypes=(None,) * 3)
    split = partial(offer, algorithm="split", priority=102, suits=_split_suits)
    cases = [
        Case("a very long row", norm, long, dtypes=["float32"]),
        Case("very long columns, read twice", centred, [(1100, 41)], dtypes=["float32"]),
    ]
    yield split("hal_row_fusion.split", split_rows.in_stages, split_rows.declines, cases=cases)
    for kind in COMBINING:
        given = [replace(long[0], low=0)] if kind is ReduceSum else long  # A sum must fit float16.
        cases = [Case("a very long axis", kind(axes=(1,)), given, dtypes=["float32"])]
        yield split(f"{kind.name}.split", _fused(split_rows.in_stages), _needs_a_split, cases=cases)
        yield offer(f"{kind.name}.loops", _fused(rows.in_loops), _needs_rows, fuses=True)
        if has_groups:
            groups = offer(f"{kind.name}.groups", _fused(rows.in_groups), _needs_rows, fuses=True)
            yield replace(groups, priority=101, suits=_groups_suit)


def _fused(build: Callable[[Problem[RowFusion]], Kernel]) -> Callable[[Problem[Any]], Kernel]:
    return lambda problem: build(_as_fusion(problem))


def _groups_suit(problem: Problem[Any]) -> bool:
    return any(rows.groups_suit(x, _as_fusion(problem).operator.axes) for x in problem.inputs)


def _needs_rows(problem: Problem[Reduction]) -> str | None:
    return "it has no rows to reduce" if problem.inputs[0].size <= problem.out.size else None


def _as_fusion(problem: Problem[Any]) -> Problem[RowFusion]:
    if isinstance(problem.operator, RowFusion):
        return problem
    operator = replace(problem.operator, axes=problem.operator.reduced(problem.out.ndim))
    fusion = RowFusion(terms=(Term(operator, (0,)),), results=(1,), dtypes=(problem.out.dtype,))
    return Problem(fusion, problem.inputs, problem.outputs, problem.epilogue, problem.workspace)


def _needs_a_split(problem: Problem[Reduction]) -> str | None:
    return _needs_rows(problem) or split_rows.declines(_as_fusion(problem))


def _split_suits(problem: Problem[Any]) -> bool:
    fusion = _as_fusion(problem)
    shape, axes = broadcast_shapes(*(x.shape for x in problem.inputs)), fusion.operator.axes
    results = math.prod(extent for axis, extent in enumerate(shape) if axis not in axes)
    if (groups := problem.device.work_groups) and groups.is_gpu_like:
        is_across = rows.adjacent_rows(fusion) is not None
        return results < _GROUPS_PER_UNIT * groups.units * (_WARP if is_across else 1)
    return results < (_ENOUGH_IN_CACHE if split_rows.passes_again(fusion) else _ENOUGH_RESULTS)
