"""Finding attention: a softmax between two GEMMs, whatever elementwise steps surround it."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from hal.base import HALVES, is_float
from hal.core import Layout, Operator, Shape
from hal.graph import Graph, Step, Symbol
from hal.ops.arithmetic import Div, Exp, Mul, Sub
from hal.ops.attention import WIDEST_HEAD, Attention
from hal.ops.elementwise import Cast, Copy
from hal.ops.functions import NamedFunction
from hal.ops.fusion import ElementwiseFusion
from hal.ops.linear import Matmul
from hal.ops.logic import Equal, Where
from hal.ops.reduction import ReduceMax, ReduceSum
from hal.ops.terms import Line, computed_as
from hal.passes.editing import expanded, made_by, origins
from hal.passes.epilogues import rearranged
from hal.passes.fusion import MOST_INPUTS, MOST_TERMS, rounds
from hal.symbolic.expression import memoized


class _Mismatch(Exception):  # noqa: N818
    """The steps only look like attention."""


def fuse_attention(graph: Graph, is_fusible: Callable[[Step], bool]) -> Graph:
    return expanded(graph, lambda step: _fused(graph, step, is_fusible)).pruned()


def _fused(graph: Graph, last: Step, is_fusible: Callable[[Step], bool]) -> list[Step] | None:
    """The fused form of a GEMM with the finest batch axes, since some views need finer ones."""
    if type(last.operator) is not Matmul or min(x.ndim for x in last.inputs) < 2:
        return None
    stacks, found = [last.outputs[0].shape[:-2]], None
    for stack in stacks:
        match = _Match(graph, last, stack, is_fusible)
        with suppress(_Mismatch):
            found = match.steps()
        stacks += [one for one in match.finer if len(one) > len(stacks[-1])][:1]
    return found


class _Match:
    """Matches attention backwards from its second GEMM. Views are (stack..., query, key)."""

    def __init__(
        self, graph: Graph, last: Step, stack: Shape, is_fusible: Callable[[Step], bool]
    ) -> None:
        self._graph, self._last, self._stack, self._is_fusible = graph, last, stack, is_fusible
        self.finer: list[Shape] = []
        """The stacks of steps that it could not see through."""
        self._inner = [last]
        """The steps whose results would be as large as the scores."""
        self._terms: dict[Symbol, tuple[Operator, list[Symbol]]] = {}
        self._operands: dict[Symbol, None] = {}
        self._scales: list[tuple[Operator, Symbol]] = []
        self._product: Symbol | None = None
        self._visits = 0

    def steps(self) -> list[Step]:
        weights, v = self._factors(self._last)
        weights, masked_row = self._unmasked(self._uncast(weights))
        weights, zeroes = self._without_nans(self._uncast(weights))
        scores, highest = self._softmax_input(self._uncast(weights))
        if empty := masked_row is not None and self._means_empty(masked_row, highest):
            masked_row = None
        self._follow(scores)
        if self._product is None:
            raise _Mismatch
        self._inner.append(first := self._graph.producers[self._product.storage])
        q, k = map(self._unscaled, self._factors(first))
        v = self._uncopied(v)
        self._check(first, q, k, v)

        score, operands = self._score(scores)
        attention = Attention(score=score, zeroes_masked_rows=zeroes, zeroes_empty_rows=empty)
        (y,) = self._last.outputs
        out = self._stacked(y, y.shape[:-2])
        result = Symbol.variable(Layout.dense(out.shape, y.dtype)) if masked_row else out
        nodes = origins(sorted(self._inner, key=lambda step: step.nodes[0].number))
        steps = [Step(nodes, attention, (q, k, v, *operands), (result,), rewrites=("attention",))]
        if masked_row:
            inputs = (masked_row[..., :1], Symbol.constant(y.dtype.type(0)), result)
            steps.append(replace(steps[0], operator=Where(), inputs=inputs, outputs=(out,)))
        return steps

    def _check(self, first: Step, q: Symbol, k: Symbol, v: Symbol) -> None:
        (product,), inner = first.outputs, set(self._inner)
        widths, real = (q.shape[-1], v.shape[-1]), computed_as(v.dtype)
        is_whole = product.size == math.prod(self._stack) * q.shape[-2] * v.shape[-2] != 0
        values = [step.outputs[0] for step in inner]
        scores = (y for y in values if y is not self._last.outputs[0])
        if not (
            all(type(width) is int and 0 < width <= WIDEST_HEAD for width in widths)
            and is_whole
            and is_float(product.dtype)
            and self._product == self._stacked(product, product.shape[:-2])
            and all(inner.issuperset(self._graph.readers[y.storage]) for y in scores)
            and {computed_as(y.dtype) for y in values if is_float(y.dtype)} == {real}
        ):
            raise _Mismatch

    def _factors(self, product: Step) -> list[Symbol]:
        return [self._stacked(x, product.outputs[0].shape[:-2]) for x in product.inputs]

    def _stacked(self, x: Symbol, stack: Shape) -> Symbol:
        if (layout := _restacked(x.layout, stack, self._stack)) is None:
            raise _Mismatch
        return x.with_layout(layout)

    def _inputs(self, x: Symbol, step: Step) -> list[Symbol] | None:
        """The inputs of the elementwise step that wrote `x`, as views that match it pointwise."""
        whole = step.outputs[0]
        if (views := _pointwise(x.layout, whole.layout, *(y.layout for y in step.inputs))) is None:
            return None
        if not all(views):
            if math.prod(whole.shape[:-2]) == math.prod(self._stack):
                self.finer.append(whole.shape[:-2])
            return None
        return [y.with_layout(view) for y, view in zip(step.inputs, views, strict=True) if view]

    def _behind(self, x: Symbol, *kinds: type[Operator]) -> tuple[Step, list[Symbol]] | None:
        inputs = (step := made_by(self._graph, x, *kinds)) and self._inputs(x, step)
        return (step, inputs) if step and inputs else None

    def _take(self, x: Symbol, kind: type[Operator]) -> list[Symbol]:
        if not (found := self._behind(x, kind)):
            raise _Mismatch
        self._inner.append(found[0])
        return found[1]

    def _uncast(self, x: Symbol) -> Symbol:
        """A rounding to float16 that is widened again is meant, and stays."""
        is_wide = self._last.outputs[0].dtype not in HALVES
        while (found := self._behind(x, Cast, Copy)) and is_float(found[1][0].dtype):
            if is_wide and rounds(found[0]):
                break
            (x,) = self._take(x, type(found[0].operator))
        return x

    def _unmasked(self, x: Symbol) -> tuple[Symbol, Symbol | None]:
        """`x` before a step that zeroes whole rows, and that step's condition."""
        found = self._behind(x, Where)
        if not found or found[1][0].layout.element_strides[-1] or not _is_all(found[1][1], 0):
            return x, None
        condition, _, x = self._take(x, Where)
        return x, condition

    def _means_empty(self, condition: Symbol, highest: Symbol) -> bool:
        """Whether a condition tests a row's highest score for -inf, which a kernel can do."""
        found = self._behind(condition, Equal)
        if not found or found[1][0] != highest or not _is_all(found[1][1], -math.inf):
            return False
        self._inner.append(found[0])
        return True

    def _without_nans(self, x: Symbol) -> tuple[Symbol, bool]:
        if not self._behind(x, Where):
            return x, False
        is_nan, zero, x = self._take(x, Where)
        compared = self._take(is_nan, NamedFunction)
        tests_nan = self._inner[-1].operator == NamedFunction(function="not_equal")
        if not tests_nan or compared != [x, x] or not _is_all(zero, 0):
            raise _Mismatch
        return x, True

    def _softmax_input(self, x: Symbol) -> tuple[Symbol, Symbol]:
        """The input of the softmax that gave `x`, and each row's highest score."""
        powers, total = self._take(x, Div)
        scores, highest = self._take(self._take(powers, Exp)[0], Sub)
        self._take_reduction(total, ReduceSum, powers)
        self._take_reduction(highest, ReduceMax, scores)
        return scores, highest

    def _take_reduction(self, y: Symbol, kind: type[ReduceSum | ReduceMax], x: Symbol) -> None:
        step = self._graph.producers.get(y.storage)
        if step is None or not isinstance(step.operator, kind):
            raise _Mismatch
        (source,), (result,) = step.inputs, step.outputs
        stack, is_last = source.shape[:-2], step.operator.reduced(source.ndim) == (source.ndim - 1,)
        sides = (source, result.broadcast_to(source.shape))
        if not is_last or [x, y] != [self._stacked(one, stack) for one in sides]:
            raise _Mismatch
        self._inner.append(step)

    def _follow(self, x: Symbol) -> bool:
        """Whether `x` follows from the first GEMM. Masks that vary both ways are taken in too."""
        if x in self._terms or x == self._product:
            return x == self._product or self._graph.producers[x.storage] in self._inner
        step = self._graph.producers.get(x.storage)
        if step and type(step.operator) is Matmul and not self._product and not x.layout.may_repeat:
            self._product = x
            return True
        axes = zip(x.shape[-2:], x.layout.element_strides[-2:], strict=True)
        is_wide = all(extent == 1 or stride for extent, stride in axes)
        is_candidate = step and is_wide and step.operator.is_elementwise
        is_inlined = step and is_candidate and self._is_fusible(step) and not rounds(step)
        self._visits += 1
        inputs = step and is_inlined and self._visits <= MOST_TERMS and self._inputs(x, step)
        if not step or not inputs:
            self._operands[x] = None
            return False
        is_inner = any([self._follow(one) for one in inputs])  # noqa: C419
        is_cast = isinstance(step.operator, Cast)
        self._terms[x] = (Cast(to=computed_as(x.dtype)) if is_cast else step.operator, inputs)
        self._inner += [step] * is_inner
        return is_inner

    def _uncopied(self, x: Symbol) -> Symbol:
        while found := self._behind(x, Copy):
            (x,) = found[1]
        return x

    def _unscaled(self, x: Symbol) -> Symbol:
        """A factor that is one number is left to the scores, which spares a pass over a cache."""
        while found := self._behind(x := self._uncopied(x), Mul, Div):
            step, (scaled, scale) = found
            if any(scale.layout.element_strides):
                break
            self._scales.append((step.operator, scale))
            x = scaled
        return x

    def _score(self, scores: Symbol) -> tuple[ElementwiseFusion, Sequence[Symbol]]:
        operands = [*self._operands, *(scale for _, scale in self._scales)]
        if len(operands) > MOST_INPUTS:
            raise _Mismatch
        # A scale may come twice, so each goes by its place.
        product, places = self._product, range(len(self._scales))
        lines: list[Line] = [(product, self._scales[k][0], [product, k]) for k in places]
        lines += [(x, *term) for x, term in self._terms.items()]
        inputs = [product, *self._operands, *places]
        fusion = ElementwiseFusion.of(inputs, lines, [scores], dtypes=(None,))
        return fusion, [x.with_layout(_unrepeated(x.layout)) for x in operands]


@memoized
def _restacked(x: Layout, old: Shape, new: Shape) -> Layout | None:
    if x.ndim < 2 or math.prod(old) != math.prod(new):
        return None
    layout = x.broadcast((*old, *x.shape[-2:])).reshaped((*new, *x.shape[-2:]))
    return layout and _canonical(layout)


@memoized
def _pointwise(x: Layout, result: Layout, *inputs: Layout) -> list[Layout | None] | None:
    """A step's inputs, each viewed as `x` views its result. None unless `x` has all of that."""
    own = _unrepeated(x)
    if (own.size, own.offset) != (result.size, 0) or not own.is_dense:
        return None
    views = (rearranged(y.broadcast(result.shape), result, own) for y in inputs)
    return [view and _canonical(view.broadcast(x.shape)) for view in views]


def _canonical(x: Layout) -> Layout:
    """`x` with a stride of 0 along axes of one element, so that equal views compare equal."""
    axes = zip(x.shape, x.element_strides, strict=True)
    return replace(x, element_strides=tuple(0 if n == 1 else s for n, s in axes))


def _unrepeated(x: Layout) -> Layout:
    return x.indexed(tuple(slice(None if stride else 1) for stride in x.element_strides))


def _is_all(x: Symbol, value: float) -> bool:
    return x.storage.contents is not None and bool(np.all(x.storage.contents == value))
