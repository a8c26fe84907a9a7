"""Reducing a few very long rows in two stages: equal parts in parallel, and then their results.

A reduction that needs an earlier one's result takes both stages again.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from hal.base import DType
from hal.core import Kernel, Operator, Passes, Problem, Tensor, dispatch
from hal.core.layout import Layout, Shape, broadcast_shapes
from hal.ops.arithmetic import Div
from hal.ops.elementwise import Copy
from hal.ops.fusion import ElementwiseFusion, Fusion, RowFusion
from hal.ops.reduction import ReduceMean, ReduceSum, Reduction
from hal.ops.scalars import WithScalars
from hal.ops.terms import Term
from hal.symbolic.integers import ceil_div
from hal.symbolic.scalar import as_number
from hal.tuned.conditions import is_gpu_like
from hal.tuned.rows import adjacent_rows

_PART, _LONG_LINE, _FEWEST_PARTS = 4096, 512, 16  # The first two are in elements.
SHORTEST = _FEWEST_PARTS * _PART
# A GPU gives a part to a work-group, which takes 32 rows at once if those are adjacent.
_FEWEST_PARTS_ON_GPU, _PART_OF_ADJACENT_ROWS = 4, 256

Kind = TypeVar("Kind", bound=Fusion)
Results = Sequence[tuple[int, Tensor]]
"""Values by their numbers, and where each is stored."""


def declines(problem: Problem[RowFusion]) -> str | None:
    return None if _cut(problem) else "it has no very long row"


def in_stages(problem: Problem[RowFusion]) -> Kernel:
    depths = (fusion := problem.operator).depths(count := len(problem.inputs))
    layouts, terms = fusion.layouts(problem.layouts), dict(enumerate(fusion.terms, start=count))
    shape, (axis, part) = _shape(problem), _cut(problem) or (0, 1)
    reductions = [k for k, term in terms.items() if isinstance(term.operator, Reduction)]
    reused = reductions if passes_again(problem) or max(depths) > 1 else []

    def for_each_part(one: Layout) -> Layout:
        parts = ceil_div(shape[axis], part)
        return Layout.dense((*one.shape[:axis], parts, *one.shape[axis + 1 :]), one.dtype)

    scratch = problem.scratch(
        *(for_each_part(layouts[k]) for k in reductions), *(layouts[k] for k in reused)
    )
    partials = dict(zip(reductions, scratch, strict=False))
    totals = dict(zip(reused, scratch[len(reductions) :], strict=True))
    outputs = list(zip(fusion.results, problem.outputs, strict=True))
    long = [(k, y) for k, y in outputs if y.shape[axis] != 1]
    short = [(k, y) for k, y in outputs if y.shape[axis] == 1]

    known, kernels = dict(enumerate(problem.inputs)), list[Kernel]()
    length = math.prod(shape[k] for k in fusion.axes)
    for depth in range(1, max(depths) + 1):
        due = [(k, y) for k, y in partials.items() if depths[k] == depth]
        written = [(k, y) for k, y in long if depths[k] == depth - 1]
        kernels += _reduce_parts(problem, terms, known, written, due)

        given, joining = dict(known), dict[int, Term]()
        for k, term in terms.items():
            if k in partials and depths[k] == depth:
                given[-2 * k] = partials[k]  # Negative numbers are new values.
                joining[-2 * k - 1] = Term(_summing(term.operator), (-2 * k,))
                joining[k] = _finishing(term, -2 * k - 1, length, layouts[k].dtype)
            else:
                joining[k] = term
        kept = [(k, y) for k, y in totals.items() if depths[k] == depth]
        results = [(k, y) for k, y in short if max(depths[k], 1) == depth]
        kernels.append(_stage(joining, fusion.axes, given, [*results, *kept]))
        known.update(kept)
    last = [[(k, y)] for k, y in long if depths[k] == max(depths)]
    kernels += [dispatch.build(_fused(ElementwiseFusion, terms, known, y), None) for y in last]
    return Passes(kernels, problem.outputs)


def _reduce_parts(
    problem: Problem[RowFusion],
    terms: Mapping[int, Term],
    known: Mapping[int, Tensor],
    written: Results,
    partials: Results,
) -> list[Kernel]:
    """One kernel for the whole parts, and one for what is left."""
    (axis, part), axes = _cut(problem) or (0, 1), problem.operator.axes
    extent, before = _shape(problem)[axis], (slice(None),) * axis
    parts, has_rest = extent // part, bool(extent % part)

    def in_parts(x: Tensor) -> Tensor:
        if x.shape[axis] == 1:
            return x[(*before, None)]
        whole = x[(*before, slice(parts * part))]
        return whole.reshape(*x.shape[:axis], parts, part, *x.shape[axis + 1 :])

    def rest(x: Tensor) -> Tensor:
        return x if x.shape[axis] == 1 else x[(*before, slice(parts * part, None))]

    stages = [(in_parts, (*before, slice(parts), None), [k + (k >= axis) for k in axes])]
    stages += [(rest, (*before, slice(parts, None)), list(axes))] * has_rest
    return [
        _stage(
            {k: Term(_summing(x.operator), x.arguments) for k, x in terms.items()},
            reduced,
            {k: view(x) for k, x in known.items()},
            [(k, view(y)) for k, y in written] + [(k, y[own]) for k, y in partials],
        )
        for view, own, reduced in stages
    ]


def _shape(problem: Problem[RowFusion]) -> Shape:
    return broadcast_shapes(*(x.shape for x in problem.inputs))


def _cut(problem: Problem[RowFusion]) -> tuple[int, int] | None:
    """An axis, and how many of its steps make a part."""
    shape, axes, part, fewest = _shape(problem), problem.operator.axes, _PART, _FEWEST_PARTS
    if is_gpu_like(problem.device):
        fewest = _FEWEST_PARTS_ON_GPU
        part = _PART if adjacent_rows(problem) is None else _PART_OF_ADJACENT_ROWS
    length = math.prod(shape[axis] for axis in axes)
    if length < fewest * part or not math.prod(shape):
        return None
    for axis in axes:
        if shape[axis] >= fewest * part:
            return axis, part
    axis = next(axis for axis in axes if shape[axis] > 1)
    is_even = shape[axis] >= fewest and length * _PART >= _LONG_LINE * part * shape[axis]
    return (axis, 1) if is_even else None


def passes_again(problem: Problem[RowFusion]) -> bool:
    """Whether a reduction's result meets the row's elements."""
    fusion = problem.operator
    depths, layouts = fusion.depths(len(problem.inputs)), fusion.layouts(problem.layouts)
    return any(
        any(depths[x] for x in term.arguments)
        and any(layouts[x].shape[axis] != 1 for x in (k, *term.arguments) for axis in fusion.axes)
        for k, term in enumerate(fusion.terms, start=len(problem.inputs))
    )


def _summing(operator: Operator) -> Operator:
    return ReduceSum(axes=operator.axes) if isinstance(operator, ReduceMean) else operator


def _finishing(reduction: Term, total: int, length: int, dtype: DType) -> Term:
    if not isinstance(reduction.operator, ReduceMean):
        return Term(Copy(), (total,))
    count = dtype.type(length) if isinstance(length, int) else as_number(length, dtype.type)
    return Term(WithScalars(operator=Div(), scalars=(None, count)), (total,))


def _stage(
    terms: Mapping[int, Term], axes: Sequence[int], known: Mapping[int, Tensor], results: Results
) -> Kernel:
    problem = _fused(RowFusion, terms, known, results)
    problem = replace(problem, operator=problem.operator.over(tuple(axes)))
    offered = (x for x in problem.device.candidates if x.operator == RowFusion.name)
    unsplit = (x for x in offered if x.name != "split" and x.suits(problem))
    return dispatch.build_first(problem, unsplit)


def _fused(
    kind: type[Kind], terms: Mapping[int, Term], known: Mapping[int, Tensor], results: Results
) -> Problem[Kind]:
    """The terms that lead from known values to results. They are in order, under any numbers."""
    terms, needed = {k: x for k, x in terms.items() if k not in known}, {k for k, _ in results}
    for k in reversed(list(terms)):
        needed.update(terms[k].arguments if k in needed else ())
    numbers = {k: n for n, k in enumerate(k for k in (*known, *terms) if k in needed)}
    used = (term for k, term in terms.items() if k in needed)
    fusion = kind(
        terms=tuple(Term(one.operator, tuple(numbers[x] for x in one.arguments)) for one in used),
        results=tuple(numbers[k] for k, _ in results),
        dtypes=tuple(y.dtype for _, y in results),
    )
    tensors = tuple(x for k, x in known.items() if k in needed)
    return Problem(fusion, tensors, tuple(y for _, y in results))
