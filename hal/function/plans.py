"""The plans of one model on one device."""

import functools
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.layout import Layout
from hal.core.locks import Lock
from hal.core.spare_queues import return_with, take_queue
from hal.core.tensor import Tensor
from hal.function.constants import Constants
from hal.function.model import Model
from hal.function.plan import Plan
from hal.function.tracing import Lookup, no_values, trace

Feeds: TypeAlias = Mapping[str, Array | Tensor]
_Idle: TypeAlias = OrderedDict[Hashable, list[Plan]]
_WHOLE_KEPT, _PARTIAL_KEPT = 8, 16


class Plans:
    """Lends each caller a plan of its own, and keeps those of the last few input shapes.

    All plans share the weights. `only` names one tensor to compute in place of the model's outputs.
    Where a shape follows from a tensor's values, those are found first, and choose the plan too.
    """

    def __init__(self, model: Model, device: Device) -> None:
        self._model, self._device, self._constants = model, device, Constants(device)
        # Apart, so that reading many tensors evicts no plan of the whole model.
        self._whole: _Idle = OrderedDict()
        self._partial: _Idle = OrderedDict()
        self._deciding: dict[str | None, tuple[str, ...]] = {}
        """The tensors whose values the latest plan of each `only` assumed."""
        self._lending, self._planning = Lock(), Lock()

    def results(
        self, layouts: Mapping[str, Layout], only: str | None = None, values: Lookup = no_values
    ) -> dict[str, Layout]:
        """What a plan would give, found without making one."""
        with self._planning:
            graph = trace(self._model, layouts, self._constants, only, values)
        return {name: symbol.layout for name, symbol in graph.outputs.items()}

    def values(self, feeds: Feeds) -> Lookup:
        """Computes a named tensor of the evaluation of `feeds`, once."""
        return functools.partial(self._value, feeds, {})

    @contextmanager
    def lend(
        self, feeds: Feeds, only: str | None = None, values: Lookup | None = None
    ) -> Iterator[Plan]:
        layouts, values = layouts_of(feeds), values or self.values(feeds)
        idle, limit = (self._whole, _WHOLE_KEPT) if only is None else (self._partial, _PARTIAL_KEPT)
        key = _key(layouts, only, {name: values(name) for name in self._deciding.get(only, ())})
        with self._lending:
            plan = idle[key].pop() if idle.get(key) else None
        if plan is None:
            with self._planning:
                queue = take_queue(self._device)
                plan = Plan.of(self._model, layouts, queue, self._constants, only, values)
            return_with(plan, queue)
            self._deciding[only] = tuple(plan.graph.assumed)
            key = _key(layouts, only, plan.graph.assumed)
        try:
            yield plan
        finally:
            plan.queue.synchronize()
            with self._lending:
                idle.setdefault(key, []).append(plan)
                idle.move_to_end(key)
                if len(idle) > limit:
                    idle.popitem(last=False)

    def _value(self, feeds: Feeds, found: dict[str, Array], name: str) -> Array:
        if name in found:
            return found[name]
        if name in feeds:
            feed = feeds[name]
            found[name] = feed.numpy() if isinstance(feed, Tensor) else _native_copy(feed)
        else:
            with self.lend(feeds, name, functools.partial(self._value, feeds, found)) as plan:
                found[name] = plan.run(feeds)[name]
        return found[name]


def layouts_of(feeds: Feeds) -> dict[str, Layout]:
    return {name: Layout.dense(feed.shape, feed.dtype) for name, feed in feeds.items()}


def _native_copy(array: Array) -> Array:
    return np.array(array, array.dtype.newbyteorder("="))


def _key(layouts: Mapping[str, Layout], only: str | None, assumed: Mapping[str, Array]) -> Hashable:
    contents = tuple((name, value.shape, value.tobytes()) for name, value in assumed.items())
    return (frozenset(layouts.items()), only, contents)
