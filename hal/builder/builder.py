"""Adding operators to a graph. What is known before a run is computed here, and leaves no step."""

import functools
from collections.abc import Sequence
from typing import cast

import numpy as np

from hal.base import HALVES, Array, is_float
from hal.builder.constants import Constants
from hal.builder.shape_arithmetic import fold_integers
from hal.core import CHANNELS_LAST, Layout, Operator
from hal.graph import Origin, Step, limits
from hal.graph.onnx_rule import Tracer
from hal.graph.symbol import Storage, Symbol, formula_for, table
from hal.ops.algebra import Expr
from hal.ops.elementwise import Cast, Copy
from hal.ops.filters import Sliding
from hal.ops.linear import Matmul
from hal.ops.reduction import COMBINING
from hal.symbolic.expression import is_concrete, memoized

_SMALL_FOLD, _FOLD_GROWTH = 2**20, 16
_BLAS_SPEED = 64  # Operations of a product in the time that NumPy takes for one element.
_SMALL_TABLE = 256  # The host computes it for each new shape, and a device would be quicker.
_DEEPEST_TABLE = 128  # Its formula is followed by recursion.


class GraphBuilder:
    def __init__(
        self, constants: Constants, budget: limits.FoldingBudget, channels_last: bool
    ) -> None:
        self.steps: list[Step] = []
        self.nodes: tuple[Origin, ...] = ()
        """The nodes whose work the next steps do."""
        self.constants, self._budget, self._channels_last = constants, budget, channels_last
        self._reshaped: dict[Symbol, Symbol] = {}
        """What each reshape that needed a copy was made from. One that undoes it needs none."""
        self._computed: dict[Storage, Symbol] = {}

    def apply(self, operator: Operator, *inputs: Symbol) -> tuple[Symbol, ...]:
        given = tuple([symbol.layout for symbol in inputs])
        layouts = _result_layouts(operator, given, self._channels_last)
        if type(operator) in COMBINING and inputs[0].size == layouts[0].size != 0:
            operator = Copy()  # Which can be fused.
        return self._fold_or_add(operator, inputs, layouts)

    def expr(self, x: Symbol) -> Expr:
        """For a rewrite in the notation of compositions."""
        return Expr(cast(Tracer, self), x)

    def reshape(self, x: Symbol, shape: Sequence[int]) -> Symbol:
        if layout := x.layout.reshaped(shape):
            source = self._reshaped.get(x)
            return source if source and source.shape == layout.shape else x.with_layout(layout)
        if (
            self._channels_last
            and not x.storage.is_on_host
            and (layouts := _as_images(x.layout, tuple(shape)))
        ):
            return self._fold_or_add(Copy(), (x,), layouts[:1])[0].with_layout(layouts[1])
        self._reshaped[y := self.reshape(self.contiguous(x), shape)] = x
        return y

    def unreshaped(self, x: Symbol) -> Symbol:
        return self._reshaped.get(x, x)

    def contiguous(self, x: Symbol) -> Symbol:
        if x.layout.is_contiguous:
            return x
        return self._fold_or_add(Copy(), (x,), (Layout.dense(x.shape, x.dtype),))[0]

    def reserve(self, elements: int) -> None:
        self._budget.spend(elements)

    def _fold_or_add(
        self, operator: Operator, inputs: tuple[Symbol, ...], layouts: tuple[Layout, ...]
    ) -> tuple[Symbol, ...]:
        if (work := _folding_work(operator, inputs, layouts)) is not None:
            if all(x.storage.is_constant for x in inputs):
                self.reserve(work)
                folded = self._folded(operator, inputs, layouts)
                if not _overflows(operator, inputs, folded[0]):
                    return folded
            elif work <= _SMALL_TABLE:
                self.reserve(work)
                return self._tabulated(operator, inputs, layouts)
        return self._add(operator, tuple(map(self._for_device, inputs)), layouts)

    def _tabulated(
        self, operator: Operator, inputs: tuple[Symbol, ...], layouts: Sequence[Layout]
    ) -> tuple[Symbol, ...]:
        """Tables, since a rule may need the elements. `_for_device` turns them into steps."""
        if exact := fold_integers(operator, inputs, layouts[0]):
            return (exact,)
        given, device = list(map(formula_for, inputs)), self.constants.device
        tables = [
            table(y.shape, y.dtype, _result, operator, k, *given) for k, y in enumerate(layouts)
        ]
        if (
            len(tables) == 1
            and all(one.depth <= _DEEPEST_TABLE for one in given)
            and all(x.dtype in device.info.dtypes for x in (*inputs, *tables))
            and any(one.operator == operator.name for one in device.candidates)
        ):
            self.constants.origins[tables[0].storage] = operator, inputs
        return tuple(tables)

    def _for_device(self, x: Symbol) -> Symbol:
        if not x.storage.formula or not (origin := self.constants.origins.get(x.storage)):
            return x
        if x.storage not in self._computed:
            operator, inputs = origin[0], tuple(map(self._for_device, origin[1]))
            (y,) = operator.output_layouts([one.layout for one in inputs])
            (self._computed[x.storage],) = self._add(
                operator, inputs, (Layout.dense(y.shape, y.dtype),)
            )
        return self._computed[x.storage].with_layout(x.layout)

    def _add(
        self, operator: Operator, inputs: tuple[Symbol, ...], layouts: tuple[Layout, ...]
    ) -> tuple[Symbol, ...]:
        outputs = tuple(map(Symbol.variable, layouts))
        self.steps.append(Step(self.nodes, operator, inputs, outputs))
        return outputs

    def _folded(
        self, operator: Operator, inputs: tuple[Symbol, ...], layouts: Sequence[Layout]
    ) -> tuple[Symbol, ...]:
        results = functools.cache(lambda: operator.exact(*(np.asarray(x.value) for x in inputs)))

        def result(number: int) -> Array:
            return results()[number]

        outputs = tuple(
            self.constants.fold((operator, inputs, k), layout, functools.partial(result, k))
            for k, layout in enumerate(layouts)
        )
        self.constants.origins[outputs[0].storage] = operator, inputs
        return outputs


@memoized
def _result_layouts(
    operator: Operator, inputs: tuple[Layout, ...], channels_last: bool
) -> tuple[Layout, ...]:
    layouts = operator.output_layouts(inputs)
    if operator.makes_images and channels_last:
        return tuple(Layout.dense(one.shape, one.dtype, CHANNELS_LAST) for one in layouts)
    return layouts


def _as_images(x: Layout, shape: tuple[int, ...]) -> tuple[Layout, Layout] | None:
    """A copy's layout and its reshaped one, if channels stay last, as through a shuffle."""
    if not x.ndim > len(shape) == 4 or not (
        plain := Layout.dense(x.shape, x.dtype).reshaped(shape)
    ):
        return None
    images = Layout.dense(plain.shape, x.dtype, CHANNELS_LAST)
    copy = images.reshaped(x.shape)
    return (copy, images) if copy and copy.element_strides[x.order[-1]] < plain.shape[1] else None


def _overflows(operator: Operator, inputs: Sequence[Symbol], result: Symbol) -> bool:
    """Whether float16 cannot hold a constant that a fused kernel could."""
    if result.dtype not in HALVES or isinstance(operator, Cast) or not inputs:
        return False
    is_infinite = [bool(np.isinf(np.asarray(x.value)).any()) for x in (result, *inputs)]
    return is_infinite[0] and not any(is_infinite[1:])


def _result(operator: Operator, number: int, *inputs: Array) -> Array:
    return operator.evaluate(*inputs)[number]


def _folding_work(
    operator: Operator, inputs: Sequence[Symbol], layouts: Sequence[Layout]
) -> int | None:
    """The elements that the reference would handle, or None if the device should do the work.

    The device does it if that is far more than the inputs store, as a broadcast can make it. It
    also takes filters, whose reference pads the whole image at a cost that the sizes do not tell.
    """
    slides = operator.makes_images or isinstance(operator, Sliding)
    if slides or not all(x.storage.is_on_host for x in inputs):
        return None
    work = _reference_work(operator, tuple([x.layout for x in inputs]), tuple(layouts))
    if work is None or work <= _SMALL_FOLD:
        return work
    return work if work <= _FOLD_GROWTH * limits.stored_elements(inputs) else None


@memoized
def _reference_work(
    operator: Operator, inputs: tuple[Layout, ...], outputs: tuple[Layout, ...]
) -> int | None:
    if not is_concrete((operator, *inputs, *outputs)):
        return None
    work = sum(limits.volume(one.shape) for one in (*inputs, *outputs))
    speed = _BLAS_SPEED if type(operator) is Matmul and is_float(outputs[0].dtype) else 1
    return work + (operator.operations(*inputs) or 0) // speed
