"""Keeping what attention masks out of its results, whether or not it becomes one kernel."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from hal.base import is_float
from hal.core import Layout
from hal.graph import Graph, Step, Storage, Symbol
from hal.ops.arithmetic import Add, Div, Exp, Mul, Sub
from hal.ops.attention import AddMask, MendProduct
from hal.ops.elementwise import Cast, Copy
from hal.ops.linear import Matmul
from hal.ops.logic import Where
from hal.ops.movement import Concat
from hal.ops.reduction import ReduceMax, ReduceSum
from hal.passes.editing import expanded, made_by

_KEEPING_ZEROS = (Cast, Copy, Mul, Where)


def hide_keys(graph: Graph) -> Graph:
    """A mask that is added to scores, or subtracted from them, prevails over them."""
    found = _Attentions(graph)
    masks = {one for own in found.masks.values() for one in own if is_float(one.outputs[0].dtype)}

    def masking(step: Step) -> list[Step] | None:
        kind, inputs = type(step.operator) if step in masks else None, step.inputs
        if kind is Add:
            inputs = tuple(sorted(inputs, key=lambda x: x.storage not in found.scores))
            return [replace(step, operator=AddMask(), inputs=inputs)]
        if kind is Sub and [x.storage in found.scores for x in inputs] == [True, False]:
            mask = Symbol.variable(Layout.dense(inputs[1].shape, inputs[1].dtype))
            minus_one = Symbol.constant(mask.dtype.type(-1))
            negating = Step(step.nodes, Mul(), (inputs[1], minus_one), (mask,))
            return [negating, replace(step, operator=AddMask(), inputs=(inputs[0], mask))]
        return None

    return expanded(graph, masking)


def hide_values(graph: Graph) -> Graph:
    """Have the second GEMM leave out values whose weight is 0, as fused attention does."""
    masks = _Attentions(graph).masks

    def mended(step: Step) -> list[Step]:
        product = Symbol.variable(step.outputs[0].layout)
        factors = (x.broadcast_to((*product.shape[:-2], *x.shape[-2:])) for x in step.inputs)
        mending = replace(step, operator=MendProduct(), inputs=(product, *factors))
        return [replace(step, outputs=(product,)), mending]

    return expanded(graph, lambda step: mended(step) if masks.get(step) else None)


class _Attentions:
    """Each softmax between two GEMMs, whatever views and other readers its tensors have."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.scores = set[Storage]()
        """The storages that follow from a GEMM, element by element."""
        self.masks: dict[Step, list[Step]] = {}
        """For each attention's second GEMM, the steps that may mask its scores."""
        for step in graph.steps:
            is_product = type(step.operator) is Matmul
            reads_scores = any(x.storage in self.scores for x in step.inputs)
            if is_product or (reads_scores and _carries(step)):
                self.scores.update(y.storage for y in step.outputs)
            if is_product and min(x.ndim for x in step.inputs) > 1:
                self.masks[step] = list(self._masks_of(step.inputs[0]))

    def _masks_of(self, weights: Symbol) -> Iterator[Step]:
        for step in self._behind(weights, lambda one: type(one.operator) in _KEEPING_ZEROS):
            is_softmax = type(step.operator) is Div and made_by(self._graph, step.inputs[0], Exp)
            # One key's sum is a copy.
            if is_softmax and made_by(self._graph, step.inputs[1], ReduceSum, Copy):
                yield from filter(self._may_mask, self._behind(step.inputs[0], _carries))

    def _may_mask(self, step: Step) -> bool:
        if type(step.operator) is Sub:  # The softmax's own subtracts the highest score.
            return not made_by(self._graph, step.inputs[1], ReduceMax)
        return type(step.operator) in (Add, AddMask, Where)

    def _behind(self, x: Symbol, is_passed: Callable[[Step], bool]) -> Iterator[Step]:
        """The steps that make `x` from a GEMM, as far back as the first that is not passed."""
        pending, seen = [x.storage], set[Storage]()
        while pending:
            if (storage := pending.pop()) in self.scores and storage not in seen:
                seen.add(storage)
                yield (step := self._graph.producers[storage])
                pending += [one.storage for one in step.inputs if is_passed(step)]


def _carries(step: Step) -> bool:
    return step.operator.is_elementwise or type(step.operator) is Concat
