"""Reductions that use the whole device, in an order that follows from the shape alone."""

import math
from collections.abc import Iterator
from dataclasses import replace

from hal.core import dispatch
from hal.core.case import Case, Uniform
from hal.core.device import Device
from hal.core.dtypes import compute_type
from hal.core.kernel import Kernel, Passes
from hal.core.layout import Layout
from hal.core.operator import Body
from hal.core.problem import Candidate, Problem
from hal.core.tensor import Tensor
from hal.kernels.portable import bind_body
from hal.ops.fusion import RowFusion
from hal.ops.reduction import COMBINING, ReduceMean, ReduceSum, Reduction
from hal.ops.terms import Term
from hal.tuned import rows
from hal.tuned.conditions import allows_unproven, needs_elements

_PART = 1 << 12  # Elements of a row.
_FEWEST_PARTS, _ENOUGH_RESULTS = 16, 64


def candidates(device: Device) -> Iterator[Candidate]:
    fused = Candidate(
        operator=RowFusion.name, name="loops", build=rows.in_loops, declines=needs_elements
    )
    yield fused
    has_groups = device.work_groups is not None and device.work_groups.span == 1
    if has_groups:
        yield replace(fused, name="groups", priority=101, build=rows.in_groups, suits=_groups_suit)
    for kind in COMBINING:
        long = [Uniform((2, _FEWEST_PARTS * _PART + 5), 0.5, 1)]
        yield Candidate(
            operator=kind.name,
            name="split",
            algorithm="split",
            priority=102,
            build=_in_two_stages,
            declines=_needs_a_long_axis,
            suits=_split_suits,
            cases=[Case("a very long axis", kind(axes=(1,)), long, dtypes=["float32"])],
        )
        if has_groups:
            yield Candidate(
                operator=kind.name,
                name="groups",
                build=lambda problem: rows.in_groups(_as_fusion(problem)),
                declines=_needs_rows,
                suits=lambda problem: (
                    not _needs_rows(problem) and _groups_suit(_as_fusion(problem))
                ),
                fuses=True,
            )


def _groups_suit(problem: Problem[RowFusion]) -> bool:
    is_allowed = allows_unproven(problem.device)
    return is_allowed and any(rows.groups_suit(x, problem.operator.axes) for x in problem.inputs)


def _needs_rows(problem: Problem[Reduction]) -> str | None:
    return "it has no rows to reduce" if problem.inputs[0].size <= problem.out.size else None


def _as_fusion(problem: Problem[Reduction]) -> Problem[RowFusion]:
    operator = replace(problem.operator, axes=problem.operator.reduced(problem.out.ndim))
    fusion = RowFusion(terms=(Term(operator, (0,)),), results=(1,), dtypes=(problem.out.dtype,))
    return Problem(fusion, problem.inputs, problem.outputs, problem.epilogue)


def _longest_axis(problem: Problem[Reduction]) -> int | None:
    (x,) = problem.inputs
    long = (k for k in problem.operator.reduced(x.ndim) if x.shape[k] >= _FEWEST_PARTS * _PART)
    return next(long, None)


def _needs_a_long_axis(problem: Problem[Reduction]) -> str | None:
    if problem.out.dtype != compute_type([problem.out.dtype]) or problem.out.dtype.kind != "f":
        return "it is neither float32 nor float64"
    is_short = _longest_axis(problem) is None or not problem.inputs[0].size
    return "it has no very long axis" if is_short else None


def _split_suits(problem: Problem[Reduction]) -> bool:
    return problem.out.size < _ENOUGH_RESULTS and allows_unproven(problem.device)


def _in_two_stages(problem: Problem[Reduction]) -> Kernel:
    """Parts of one length are reduced side by side, and then their results."""
    (x,), operator, axis = problem.inputs, problem.operator, _longest_axis(problem) or 0
    axes, count = operator.reduced(x.ndim), x.shape[axis] // _PART
    is_mean, before = isinstance(operator, ReduceMean), (slice(None),) * axis
    kind = ReduceSum if is_mean else type(operator)
    has_rest = bool(x.shape[axis] % _PART)
    shape = (*problem.out.shape[:axis], count + has_rest, *problem.out.shape[axis + 1 :])
    (partial,) = problem.scratch(Layout.dense(shape, x.dtype))
    whole = x[(*before, slice(count * _PART))]
    parts = whole.reshape(*x.shape[:axis], count, _PART, *x.shape[axis + 1 :])
    inner = tuple(k + (k >= axis) for k in axes)
    stages = [(kind(axes=inner), parts, partial[(*before, slice(count), None)])]
    if has_rest:
        rest = (*before, slice(count * _PART, None))
        stages.append((kind(axes=axes), x[rest], partial[(*before, slice(count, None))]))
    stages.append((kind(axes=(axis,)), partial, problem.out))
    kernels = [_stage(*stage) for stage in stages]
    if is_mean:
        length = math.prod(x.shape[k] for k in axes)
        body = Body(source="out = x / (real)length;", inputs=("x",), scalars={"length": length})
        kernels.append(bind_body(body, problem.outputs, problem.outputs))
    return Passes(kernels, problem.outputs)


def _stage(operator: Reduction, x: Tensor, out: Tensor) -> Kernel:
    return dispatch.build(_as_fusion(Problem(operator, (x,), (out,))), None)
