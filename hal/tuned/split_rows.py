"""A few very long rows in two stages: parts of one length side by side, and then their results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hal.core import dispatch
from hal.core.dtypes import DType
from hal.core.kernel import Kernel, Passes
from hal.core.layout import Layout, Shape, broadcast_shapes
from hal.core.operator import Operator
from hal.core.problem import Problem
from hal.core.scalar import as_number
from hal.core.tensor import Tensor
from hal.ops.arithmetic import Div
from hal.ops.elementwise import Copy
from hal.ops.fusion import RowFusion
from hal.ops.reduction import ReduceMean, ReduceSum, Reduction
from hal.ops.scalars import WithScalars
from hal.ops.terms import Term

_PART, _LONG_LINE, _FEWEST_PARTS = 4096, 512, 16  # The first two are in elements.
SHORTEST = _FEWEST_PARTS * _PART


def declines(problem: Problem[RowFusion]) -> str | None:
    fusion, count = problem.operator, len(problem.inputs)
    layouts, late = fusion.layouts(problem.layouts), _late_values(fusion, count)
    for k, term in enumerate(fusion.terms, start=count):
        spans = any(
            layouts[x].shape[axis] != 1 for x in (k, *term.arguments) for axis in fusion.axes
        )
        if spans and not late.isdisjoint(term.arguments):
            return "it passes over a row again"
    return None if _cut(_shape(problem), fusion.axes) else "it has no very long row"


def in_two_stages(problem: Problem[RowFusion]) -> Kernel:
    fusion, shape, count = problem.operator, _shape(problem), len(problem.inputs)
    layouts, terms = fusion.layouts(problem.layouts), dict(enumerate(fusion.terms, start=count))
    axis, part = _cut(shape, fusion.axes) or (0, 1)
    parts, has_rest = shape[axis] // part, bool(shape[axis] % part)
    reductions = [k for k, term in terms.items() if isinstance(term.operator, Reduction)]

    def partial(one: Layout) -> Layout:
        return Layout.dense(
            (*one.shape[:axis], parts + has_rest, *one.shape[axis + 1 :]), one.dtype
        )

    partials = problem.scratch(*(partial(layouts[k]) for k in reductions))
    late, before = _late_values(fusion, count), (slice(None),) * axis
    outputs = list(zip(fusion.results, problem.outputs, strict=True))
    early = [(k, y) for k, y in outputs if k not in late]
    first = {k: Term(_summing(x.operator), x.arguments) for k, x in terms.items()}

    def in_parts(x: Tensor) -> Tensor:
        if x.shape[axis] == 1:
            return x[(*before, None)]
        whole = x[(*before, slice(parts * part))]
        return whole.reshape(*x.shape[:axis], parts, part, *x.shape[axis + 1 :])

    def rest(x: Tensor) -> Tensor:
        return x if x.shape[axis] == 1 else x[(*before, slice(parts * part, None))]

    stages = [(in_parts, (*before, slice(parts), None), [k + (k >= axis) for k in fusion.axes])]
    stages += [(rest, (*before, slice(parts, None)), list(fusion.axes))] * has_rest
    kernels = [
        _stage(
            first,
            axes,
            dict(enumerate(map(view, problem.inputs))),
            [(k, view(y)) for k, y in early if y.shape[axis] != 1]
            + [(k, y[own]) for k, y in zip(reductions, partials, strict=True)],
        )
        for view, own, axes in stages
    ]

    given = dict(enumerate(problem.inputs))
    length = math.prod(shape[k] for k in fusion.axes)
    second: dict[int, Term] = {}
    for k, term in terms.items():
        if k in reductions:  # Negative numbers are new values: the partial results, and their sum.
            given[-2 * k] = partials[reductions.index(k)]
            second[-2 * k - 1] = Term(_summing(term.operator), (-2 * k,))
            second[k] = _finishing(term, -2 * k - 1, length, layouts[k].dtype)
        else:
            second[k] = term
    results = [(k, y) for k, y in outputs if y.shape[axis] == 1]
    return Passes([*kernels, _stage(second, fusion.axes, given, results)], problem.outputs)


def _shape(problem: Problem[RowFusion]) -> Shape:
    return broadcast_shapes(*(x.shape for x in problem.inputs))


def _cut(shape: Shape, axes: Sequence[int]) -> tuple[int, int] | None:
    """An axis, and how many of its steps make a part."""
    length = math.prod(shape[axis] for axis in axes)
    if length < SHORTEST or not math.prod(shape):
        return None
    for axis in axes:
        if shape[axis] >= SHORTEST:
            return axis, _PART
    axis = next(axis for axis in axes if shape[axis] > 1)
    is_even = shape[axis] >= _FEWEST_PARTS and length >= _LONG_LINE * shape[axis]
    return (axis, 1) if is_even else None


def _late_values(fusion: RowFusion, count: int) -> set[int]:
    """Those that need a reduction's result."""
    late: set[int] = set()
    for k, term in enumerate(fusion.terms, start=count):
        if isinstance(term.operator, Reduction) or not late.isdisjoint(term.arguments):
            late.add(k)
    return late


def _summing(operator: Operator) -> Operator:
    return ReduceSum(axes=operator.axes) if isinstance(operator, ReduceMean) else operator


def _finishing(reduction: Term, total: int, length: int, dtype: DType) -> Term:
    if not isinstance(reduction.operator, ReduceMean):
        return Term(Copy(), (total,))
    count = dtype.type(length) if isinstance(length, int) else as_number(length, dtype.type)
    return Term(WithScalars(operator=Div(), scalars=(None, count)), (total,))


def _stage(
    terms: Mapping[int, Term],
    axes: Sequence[int],
    inputs: Mapping[int, Tensor],
    results: Sequence[tuple[int, Tensor]],
) -> Kernel:
    """The kernel of the terms that the results need. They are in order, under any numbers."""
    needed = {k for k, _ in results}
    for k in reversed(list(terms)):
        needed.update(terms[k].arguments if k in needed else ())
    numbers = {k: n for n, k in enumerate(k for k in (*inputs, *terms) if k in needed)}
    fusion = RowFusion(
        terms=tuple(
            replace(term, arguments=tuple(numbers[x] for x in term.arguments))
            for k, term in terms.items()
            if k in needed
        ),
        results=tuple(numbers[k] for k, _ in results),
        dtypes=tuple(y.dtype for _, y in results),
    )
    tensors = tuple(x for k, x in inputs.items() if k in needed)
    problem = Problem(fusion.over(tuple(axes)), tensors, tuple(y for _, y in results))
    unsplit = (
        x for x in problem.device.candidates if x.operator == fusion.name and x.name != "split"
    )
    return dispatch.build_first(problem, (x for x in unsplit if x.suits(problem)))
