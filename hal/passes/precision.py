"""Running a float32 graph in a lower precision, where the caller asks for that."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hal.base import DType, Precision, finfo
from hal.builder.builder import GraphBuilder
from hal.builder.constants import Constants
from hal.core import Layout
from hal.graph import Graph, Step, Storage, Symbol
from hal.graph.rewrite import Rewrite, Site
from hal.ops.arithmetic import Exp, Mul, Pow
from hal.ops.convolution import Conv2d
from hal.ops.elementwise import Cast
from hal.ops.integer_products import pointwise
from hal.ops.linear import Matmul
from hal.ops.movement import Concat
from hal.ops.normalization import BatchNorm
from hal.passes.rewriting import rewritten

_SINGLE = np.dtype(np.float32)


@dataclass(frozen=True)
class MixedPrecision:
    precision: Precision = "float32"
    kept: frozenset[int] = frozenset()
    """The numbers of the nodes that stay in float32."""

    def keeps(self, step: Step) -> bool:
        return any(node.number in self.kept for node in step.nodes)


def lower_precision(graph: Graph, builder: GraphBuilder, mixed: MixedPrecision) -> Graph:
    """The graph has no epilogues yet. Its inputs and results keep their dtypes."""
    if mixed.precision == "float32":
        return graph
    rewrite = Rewrite(name="matmul as convolution", replace=partial(_as_convolution, builder))
    graph = rewritten(graph, rewrite, builder)
    if mixed.precision == "tf32":
        return replace(graph, steps=[x if mixed.keeps(x) else _in_tf32(x) for x in graph.steps])
    return _Halver(builder.constants, mixed).rewrite(graph)


def _as_convolution(builder: GraphBuilder, site: Site) -> Symbol | None:
    """A GEMM with weights as a convolution. One of two activations needs float32's range."""
    if type(site.operator) is not Matmul:
        return None
    a, b = map(builder.expr, site.inputs)
    is_layer = b.dtype == _SINGLE and b.ndim == 2 and b.symbol.storage.is_constant
    return pointwise(Conv2d(), a, b).symbol if is_layer else None


def _in_tf32(step: Step) -> Step:
    if not isinstance(step.operator, Conv2d):
        return step
    return replace(step, operator=replace(step.operator, precision="tf32"))


def grows_fast(step: Step) -> bool:
    """Whether a step may pass float16's range long before the result, as a norm's squares do."""
    is_square = isinstance(step.operator, Mul) and len({x.storage for x in step.inputs}) == 1
    return is_square or isinstance(step.operator, (Pow, Exp))


class _Halver:
    """Convolutions store 16 bits, and so do the steps that only carry their images on.

    All else stays in float32, since sums of squares and the like would overflow. Strides count
    elements, so a view fits its storage in either dtype, and whole storages are converted.
    """

    def __init__(self, constants: Constants, mixed: MixedPrecision) -> None:
        self._constants, self._mixed, self._half = constants, mixed, np.dtype(mixed.precision)
        self._steps: list[Step] = []
        self._halved: dict[Storage, Symbol] = {}
        """For each result that is now stored in 16 bits, that result."""
        self._forms: dict[tuple[Storage, DType], Storage] = {}
        self._whole: dict[Storage, Symbol] = {}
        """The input or result that fills each storage."""

    def rewrite(self, graph: Graph) -> Graph:
        self._whole.update({x.storage: x for x in graph.inputs.values()})
        for step in graph.steps:
            self._whole.update({y.storage: y for y in step.outputs})
            is_halved = self._is_halved(step) and not self._mixed.keeps(step)
            dtype = self._half if is_halved else _SINGLE
            inputs = tuple(self._as(dtype, x, step) for x in step.inputs)
            outputs = tuple(map(self._halve, step.outputs)) if is_halved else step.outputs
            self._steps.append(replace(step, inputs=inputs, outputs=outputs))
        for result in graph.results:
            self._as(_SINGLE, result, None)
        return replace(graph, steps=self._steps)

    def _is_halved(self, step: Step) -> bool:
        operator = step.operator
        if len(step.outputs) > 1 or any(x.dtype != _SINGLE for x in (*step.inputs, *step.outputs)):
            return False
        carries = operator.is_elementwise or operator.makes_images or isinstance(operator, Concat)
        is_safe = not isinstance(operator, Cast | BatchNorm) and not grows_fast(step)
        are_halved = {x.storage in self._halved for x in step.inputs if not x.storage.is_on_host}
        follows = carries and is_safe and are_halved == {True}
        peaks = (abs(np.asarray(x.value)).max(initial=0) for x in step.inputs if x.is_fixed)
        are_lost = (float(finfo(self._half).max) < x < 1e38 for x in peaks)  # More means infinity.
        return isinstance(operator, Conv2d) or (follows and not any(are_lost))

    def _halve(self, result: Symbol) -> Symbol:
        halved = Symbol.variable(replace(result.layout, dtype=self._half))
        self._halved[result.storage] = halved
        self._forms[result.storage, self._half] = halved.storage
        return halved

    def _as(self, dtype: DType, x: Symbol, reader: Step | None) -> Symbol:
        """`x` in one of the two dtypes. A float32 form keeps the storage that it had."""
        if x.dtype != _SINGLE or (dtype == _SINGLE and x.storage not in self._halved):
            return x
        if (x.storage, dtype) not in self._forms:
            self._forms[x.storage, dtype] = self._convert(x.storage, dtype, reader)
        return Symbol(self._forms[x.storage, dtype], replace(x.layout, dtype=dtype))

    def _convert(self, storage: Storage, dtype: DType, reader: Step | None) -> Storage:
        if (contents := storage.contents) is not None:
            layout = Layout.dense(contents.size, dtype)
            return self._constants.fold((storage, dtype), layout, lambda: contents).storage
        flat = Symbol(storage, Layout.dense(storage.nbytes // _SINGLE.itemsize, _SINGLE))
        whole = self._whole.get(storage, flat)  # Only a table has none.
        source = self._halved.get(storage, whole)
        target = whole if dtype == _SINGLE else Symbol.variable(replace(whole.layout, dtype=dtype))
        nodes = reader.nodes if reader else ()
        self._steps.append(Step(nodes, Cast(to=dtype), (source,), (target,)))
        return target.storage
