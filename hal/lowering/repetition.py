"""Lowering a step: by building its kernel, or by copying the variant of a step that is like it.

Steps are alike if they differ only in their tensors' memory. A model's layers repeat, and building
a kernel takes far longer than exchanging its buffers.
"""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from hal.base import ErrorBoundary, UnsupportedError, blaming, page_out
from hal.builder.constants import Constants
from hal.core import Allocation, Arguments, Block, BoundArguments, Tensor, dispatch
from hal.core.kernel import Kernel, claim
from hal.core.pool import Placeholder
from hal.core.weight_log import WeightLog
from hal.graph import Step, Storage, Symbol
from hal.lowering.assembling import Variant
from hal.lowering.variants import Scratch, problem_of, templates_of
from hal.symbolic.expression import Assuming, Sizes, is_concrete

_Place = int | Allocation


class Lowerer:
    """For the steps of one executable, at one set of sizes."""

    def __init__(self, slots: Mapping[Storage, int], constants: Constants, sizes: Sizes) -> None:
        self._slots, self._constants, self.sizes = slots, constants, sizes
        self._examples: dict[Hashable, _Example | None] = {}

    def lower(self, step: Step) -> Variant:
        with blaming(step.label), ErrorBoundary(self._constants.device.info.spec):
            variant = self._variant(step)
        for x in step.reads:
            if x.storage.contents is not None:
                self._constants.keep_only_packed(x.storage)
                page_out(x.storage.contents)
        return variant

    def _variant(self, step: Step) -> Variant:
        symbols = (*step.reads, *step.outputs)
        places = [self._place(x.storage) for x in symbols]
        key = (
            step.operator,
            *((one.operator, *(x is None for x in one.inputs)) for one in step.epilogue),
            *((x.layout, x.storage.is_constant) for x in symbols),
            *map(places.index, places),
            *(place.fits for place in places if not isinstance(place, int)),
        )
        try:
            example = self._examples.get(key)
        except TypeError:  # A plugin's operator may have a list among its options.
            return self._built(step)
        if example:
            return example.repeated(places)
        with WeightLog() as log:
            variant = self._built(step)
        self._examples[key] = _Example.of(variant, places, log)
        return variant

    def _built(self, step: Step) -> Variant:
        scratch, winners = Scratch(self._constants.device), self._constants.winners
        with Assuming(self.sizes) as assumed:
            with suppress(UnsupportedError, dispatch.NeedsTensors):  # The real problem will tell.
                problem = problem_of(step, self._tensor, scratch)
                kernel = (winners and winners.build(problem)) or dispatch.build(problem, None)
                if (launches := templates_of(kernel)) is not None:
                    return Variant(assumed.guards, launches, tuple(scratch.sizes))
            return Variant(assumed.guards)

    def _tensor(self, x: Symbol) -> Tensor:
        if x.storage.is_constant and is_concrete(x.layout):
            return self._constants.tensor(x)
        # A layout remembers its order and bounds, which would escape this variant's guards.
        layout = x.layout if is_concrete(x.layout) else replace(x.layout)
        memory = Placeholder(self._constants.device, self._place(x.storage))
        return Tensor(Block(memory, 0, x.storage.nbytes), layout)

    def _place(self, storage: Storage) -> _Place:
        return self._constants.allocation(storage) if storage.is_constant else self._slots[storage]


@dataclass(frozen=True)
class _Example:
    variant: Variant
    places: list[_Place]
    log: WeightLog

    @classmethod
    def of(cls, variant: Variant, places: list[_Place], log: WeightLog) -> Self | None:
        """None unless all that it took from the weights can be made again from others."""
        known = {*places, *(kernel.outputs[0].allocation for _, _, kernel in log.packings)}
        for source, _, kernel in log.packings:
            if source.allocation not in places or not _reads_only(kernel, source):
                return None
        used = {place for one in variant.launches or () for place in one.buffers}
        is_closed = all(isinstance(place, int) for place in used - known)
        return cls(variant, places, log) if is_closed and not log.were_read else None

    def repeated(self, places: list[_Place]) -> Variant:
        moved = dict(zip(self.places, places, strict=True))
        for source, form, kernel in self.log.packings:
            weights = moved[source.allocation]
            assert isinstance(weights, Allocation)
            other = source.with_layout(source.layout)
            other.allocation = weights
            packed = other.derive(form, partial(_packed_alike, kernel, other))
            moved[kernel.outputs[0].allocation] = packed.allocation
        launches = self.variant.launches and tuple(
            one._replace(buffers=tuple([moved.get(place, place) for place in one.buffers]))
            for one in self.variant.launches
        )
        return replace(self.variant, launches=launches)


def _reads_only(kernel: Kernel, source: Tensor) -> bool:
    both = {source.allocation, kernel.outputs[0].allocation}
    return kernel.launches is not None and all(
        isinstance(one.arguments, BoundArguments) and {*one.arguments.allocations} == both
        for one in kernel.launches
    )


def _packed_alike(example: Kernel, weights: Tensor) -> Tensor:
    (like,), queue = example.outputs, weights.device.default_queue
    packed = weights.device.new_tensor(like.layout)
    claim([weights], [packed], queue)
    for program, window, arguments in example.launches or ():
        buffers = tuple(
            (packed if buffer is like.allocation.handle else weights).allocation.handle
            for buffer in arguments.buffers
        )
        program.launch(window, Arguments(buffers, arguments.values), queue)
    return packed
