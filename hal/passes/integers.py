"""Multiplying in integers where a graph dequantises both operands, as the QDQ form does."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from hal.base import ArgumentError
from hal.builder.builder import GraphBuilder
from hal.core import Device, Layout, Operator
from hal.graph import Graph, Step, Storage, Symbol
from hal.graph.rewrite import Rewrite, Site
from hal.ops.algebra import total, where
from hal.ops.arithmetic import Div
from hal.ops.composition import Maybe
from hal.ops.convolution import Conv2d
from hal.ops.elementwise import Cast
from hal.ops.integer_products import BYTES, IntegerConv2d, centred, integer_matmul
from hal.ops.linear import Matmul
from hal.ops.packed_weights import PackedMatmul, RoundBlocks, RoundingMatmul
from hal.ops.pooling import MaxPool2d
from hal.ops.quantisation import Dequantise, Quantise, Quantised, dequantised
from hal.passes.editing import expanded, made_by
from hal.passes.precision import MixedPrecision
from hal.passes.rewriting import rewritten

_LONGEST_SUM = 2**31 // 255**2  # More products of bytes could overflow int32.


def in_integers(graph: Graph, builder: GraphBuilder, mixed: MixedPrecision) -> Graph:
    for step in filter(mixed.keeps, graph.steps if mixed.kept else ()):
        is_unrounded = isinstance(step.operator, PackedMatmul) and not _unrounded_rows(graph, step)
        if type(step.operator) is IntegerConv2d or is_unrounded:
            raise ArgumentError(
                f"{step.label} cannot stay in float32, since the file has it only in integers; "
                f"quantise again without it"
            )
    graph = _with_rounding_products(graph, builder.constants.device, mixed)
    if not any(type(step.operator) in (Quantise, Dequantise) for step in graph.steps):
        return graph
    if mixed.kept:
        unrounded = partial(_unrounded, graph, builder, mixed)
        graph = rewritten(graph, Rewrite(name="kept in float32", replace=unrounded), builder)
    graph = _unsigned(_quantising_early(graph), builder)
    rewrite = Rewrite(name="integer arithmetic", replace=_Rewriter(graph, builder))
    graph = rewritten(graph, rewrite, builder)
    return expanded(graph, partial(_dequantising_late, graph)).pruned()


def _with_rounding_products(graph: Graph, device: Device, mixed: MixedPrecision) -> Graph:
    """A GEMM rounds its own rows if the device has a kernel for it. A kept one does not round."""
    is_tuned = any(x.operator == RoundingMatmul.name and x.priority for x in device.candidates)

    def changed(step: Step) -> Step:
        if isinstance(step.operator, PackedMatmul) and (rows := _unrounded_rows(graph, step)):
            direct = replace(step, inputs=(rows, *step.inputs[1:]))
            if mixed.keeps(step):
                return direct
            if is_tuned:
                return replace(direct, operator=RoundingMatmul(bits=step.operator.bits))
        return step

    return replace(graph, steps=list(map(changed, graph.steps))).pruned()


def _unrounded_rows(graph: Graph, product: Step) -> Symbol | None:
    rounding = made_by(graph, product.inputs[0], RoundBlocks)
    return rounding.inputs[0] if rounding else None


def _unrounded(
    graph: Graph, builder: GraphBuilder, mixed: MixedPrecision, site: Site
) -> Symbol | None:
    """A kept node's result is only clipped. That may be all that is left of an activation."""

    def maker(x: Symbol, kind: type[Operator]) -> Step | None:
        return step if (step := made_by(graph, x, kind)) and step.outputs == (x,) else None

    rounding = maker(site.inputs[0], Quantise) if type(site.operator) is Dequantise else None
    if not rounding or not (division := maker(rounding.inputs[0], Div)):
        return None
    node = graph.producers.get(division.inputs[0].storage, rounding)
    if not mixed.keeps(node) and not mixed.keeps(rounding):
        return None
    x, by, start = map(builder.expr, (*division.inputs, rounding.inputs[1]))
    zero, scale = map(builder.expr, site.inputs[1:])  # Usually they equal those, and cancel them.
    ends = cast(Quantise, rounding.operator).range(zero.dtype)
    a, b = (dequantised(zero.like(end), scale, zero) for end in ends)
    ratio = where(by.equals(0), 0, scale.astype(x.dtype) / by)
    y = (x * ratio).astype(scale.dtype) + dequantised(start, scale, zero)
    return y.maximum(a.minimum(b)).minimum(a.maximum(b)).symbol


def _quantising_early(graph: Graph) -> Graph:
    """Moves each division and each `Quantise` up to the step that makes its input.

    A file may list Conv A, Conv B, and only then the QuantizeLinear of each. In that order, the
    fuser would not make A's rounding its epilogue.
    """
    places: dict[Step, int] = {}
    for place, step in enumerate(graph.steps):
        makers = [places[one] for x in step.reads if (one := graph.producers.get(x.storage))]
        places[step] = max(makers) if makers and type(step.operator) in (Div, Quantise) else place
    return replace(graph, steps=sorted(graph.steps, key=places.__getitem__))


def _unsigned(graph: Graph, builder: GraphBuilder) -> Graph:
    """int8 that is only ever dequantised becomes uint8, which is what x86 multiplies by int8."""

    def is_free(step: Step | None, kind: type[Operator]) -> bool:
        if step is None or type(step.operator) is not kind or getattr(step.operator, "bits", None):
            return False
        return step.inputs[1].dtype == np.int8 and step.inputs[1].is_fixed

    moved = {
        storage: Storage(storage.nbytes)
        for storage, step in graph.producers.items()
        if is_free(step, Quantise) and all(is_free(x, Dequantise) for x in graph.readers[storage])
    }

    def retyped(x: Symbol) -> Symbol:
        storage = moved.get(x.storage)
        return Symbol(storage, replace(x.layout, dtype=BYTES[1])) if storage else x

    def changed(step: Step) -> Step:
        if not any(x.storage in moved for x in (*step.inputs[:1], *step.outputs)):
            return step
        first, zero, *others = (step := step.with_symbols(retyped)).inputs
        layout = replace(zero.layout, dtype=BYTES[1])
        fold, recipe = builder.constants.fold, (_unsigned, zero)
        raised = fold(recipe, layout, lambda: np.asarray(zero.value, int) + 128)
        return replace(step, inputs=(first, raised, *others))

    return replace(graph, steps=list(map(changed, graph.steps)))


@dataclass(frozen=True)
class _Rewriter:
    graph: Graph
    builder: GraphBuilder

    def __call__(self, site: Site) -> Symbol | None:
        operator, y = site.operator, None
        if type(operator) is Conv2d:
            y = self._convolved(operator, *site.inputs)
        elif type(operator) is Matmul:
            y = self._multiplied(*site.inputs)
        elif type(operator) is MaxPool2d:
            y = self._pooled(operator, *site.inputs)
        elif type(operator) is Quantise and (before := site.producer(0)):
            y = self._without_division(before, operator, site.inputs[1])
        return y.symbol if y else None

    def _convolved(self, conv: Conv2d, images: Symbol, filters: Symbol, *bias: Symbol) -> Maybe:
        if not (x := self._source(images)) or not (w := self._source(filters, axis=0)):
            return None
        sums = x.q.apply(IntegerConv2d(**conv.options), centred(w.q, w.zero), x.zero or 0)
        scale = x.scale * (w.scale[:, 0] if w.scale.ndim else w.scale)
        biases = (self.builder.expr(one)[:, None, None] for one in bias)
        return total([sums.astype(np.float32) * scale, *biases])

    def _multiplied(self, left: Symbol, right: Symbol) -> Maybe:
        if right.ndim != 2:
            return None
        if not (a := self._source(left)) or not (b := self._source(right, axis=1)):
            return None
        return integer_matmul(a.q, b.q, a.zero, b.zero).astype(np.float32) * (a.scale * b.scale)

    def _pooled(self, pool: MaxPool2d, images: Symbol) -> Maybe:
        """The largest stays the largest, if every window meets the image."""
        geometry, x = pool.geometry, self._source(images)
        if max(geometry.border) >= min(geometry.size) or geometry.span != geometry.size:
            return None
        if not x or max(geometry.pad_after) >= min(geometry.size) or not _is_usual(x.scale.symbol):
            return None
        return dequantised(x.q.apply(pool), x.scale, x.zero)

    def _without_division(self, before: Site, quantise: Quantise, zero: Symbol) -> Maybe:
        """A value that has been computed is no more exact than the scale's reciprocal."""
        if type(before.operator) is not Div or not _is_usual(before.inputs[1]):
            return None
        x, scale = map(self.builder.expr, before.inputs)
        maker = self.graph.producers.get(x.symbol.storage)
        is_exact = not maker or type(maker.operator) in (Cast, Dequantise)
        return None if is_exact else (x * (1 / scale)).apply(quantise, self.builder.expr(zero))

    def _source(self, x: Symbol, axis: int | None = None) -> Quantised | None:
        """The 8-bit tensor that `x` is a view of, with one scale, or else one along `axis`."""
        if step := self.graph.producers.get(x.storage):
            operator, inputs, whole = step.operator, step.inputs, step.outputs[0].layout
        elif recipe := self.builder.constants.origins.get(x.storage):
            (operator, inputs), whole = recipe, None
        else:
            return None
        is_dequantised = type(operator) is Dequantise and x.dtype == np.float32
        if not is_dequantised or inputs[0].dtype not in BYTES:
            return None
        if axis is not None and x.size > x.shape[axis] * _LONGEST_SUM:
            return None
        whole = whole or Layout.dense(inputs[0].shape, x.dtype)
        q, *parameters = inputs
        if (q.shape, q.layout.element_strides) != (whole.shape, whole.element_strides):
            return None
        viewed = replace(x.layout, dtype=q.dtype, offset=q.layout.offset + x.layout.offset)
        zero, scale = (self._along(one, whole, x.layout, axis) for one in parameters)
        if not zero or not scale:
            return None
        return Quantised(self.builder.expr(q.with_layout(viewed)), scale, zero)

    def _along(self, parameter: Symbol, whole: Layout, view: Layout, axis: int | None) -> Maybe:
        """Scales or zero points of `whole`, so that they broadcast to a view of it."""
        if parameter.size == 1:
            return self.builder.expr(parameter).reshape()
        if axis is None or view.offset or view.size != whole.size or not view.is_dense:
            return None
        own = whole.ndim - parameter.ndim
        run = (whole.shape[own], whole.element_strides[own])
        if parameter.size != run[0] or run != (view.shape[axis], view.element_strides[axis]):
            return None
        return self.builder.expr(parameter).reshape(run[0], *[1] * (view.ndim - 1 - axis))


def _is_usual(scale: Symbol) -> bool:
    """Whether a scale is known to be positive, with a reciprocal that float32 holds."""
    values = scale.value if scale.is_fixed else None
    return values is not None and bool(((values > 1e-30) & (values < 1e30)).all())


def _dequantising_late(graph: Graph, step: Step) -> list[Step]:
    """The step with a `Dequantise` of its own, so that only integers go through memory."""
    makers = {x.storage: one for x in step.inputs if (one := made_by(graph, x, Dequantise))}
    own = {storage: Storage(storage.nbytes) for storage in makers}

    def moved(x: Symbol) -> Symbol:
        return Symbol(own[x.storage], x.layout) if x.storage in own else x

    copies = [replace(one, outputs=(moved(one.outputs[0]),)) for one in makers.values()]
    return [*copies, step.with_symbols(moved)] if copies else [step]
