"""The plans of one model on one device."""

import functools
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.guard import Guard
from hal.core.layout import Layout
from hal.core.locks import Lock
from hal.core.spare_queues import return_with, take_queue
from hal.core.tensor import Tensor
from hal.function.constants import Constants
from hal.function.fallback import Fallback
from hal.function.model import Model
from hal.function.plan import Plan
from hal.function.tracing import Lookup, no_values, trace

Feeds: TypeAlias = Mapping[str, Array | Tensor]
_Idle: TypeAlias = OrderedDict[Hashable, list[Plan]]
_KEPT = 8


class Plans:
    """Lends each caller a plan of its own, and keeps those of the last few input shapes.

    All plans share the weights. `only` names one tensor to compute in place of the model's outputs.
    Where a shape follows from a tensor's values, those are found first, and choose the plan too.
    """

    def __init__(self, model: Model, device: Device, fallback: Fallback | None = None) -> None:
        self._model, self._device, self._constants = model, device, Constants(device)
        self._fallback, self._guard = fallback, Guard(device.info.spec)
        # Apart, so that reading many tensors evicts no plan of the whole model.
        self._whole: _Idle = OrderedDict()
        self._partial: _Idle = OrderedDict()
        self._partial_kept = _KEPT
        self._deciding: dict[Hashable, dict[str, None]] = {}
        """For the names of the feeds and `only`, the tensors whose values any plan has assumed."""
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
        values = values or self.values(feeds)
        shapes = frozenset((name, feed.shape, feed.dtype.num) for name, feed in feeds.items())
        idle, kind = self._whole if only is None else self._partial, (frozenset(feeds), only)

        def key() -> Hashable:
            assumed = [(name, values(name)) for name in self._deciding.get(kind, ())]
            contents = tuple((name, value.shape, value.tobytes()) for name, value in assumed)
            return (shapes, only, contents)

        wanted = key()
        with self._lending:
            plan = idle[wanted].pop() if idle.get(wanted) else None
        if plan is None:
            with self._planning, self._guard:
                layouts, queue = layouts_of(feeds), take_queue(self._device)
                plan = Plan.of(
                    self._model, layouts, queue, self._constants, only, values, self._fallback
                )
                if assumed := dict.fromkeys(plan.graph.assumed):
                    self._deciding[kind] = self._deciding.get(kind, {}) | assumed
                # Every evaluation needs the plans of the tensors that decide.
                self._partial_kept = _KEPT + len(set().union(*self._deciding.values()))
            return_with(plan, queue)
            wanted = key()
        try:
            with self._guard:
                yield plan
        finally:
            with self._guard:
                plan.queue.synchronize()
            with self._lending:
                idle.setdefault(wanted, []).append(plan)
                idle.move_to_end(wanted)
                if len(idle) > (_KEPT if only is None else self._partial_kept):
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
