"""The plans of one model on one device."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

from hal.core.device import Device
from hal.core.layout import Layout
from hal.core.locks import Lock
from hal.core.spare_queues import return_with, take_queue
from hal.function.constants import Constants
from hal.function.model import Model
from hal.function.plan import Plan
from hal.function.tracing import trace

_Signature: TypeAlias = tuple[frozenset[tuple[str, Layout]], str | None]
_Idle: TypeAlias = OrderedDict[_Signature, list[Plan]]
_SIGNATURES_KEPT = 8


class Plans:
    """Lends each caller a plan of its own, and keeps those of the last few input shapes.

    All plans share the weights. `only` names one tensor to compute in place of the model's outputs.
    """

    def __init__(self, model: Model, device: Device) -> None:
        self._model, self._device, self._constants = model, device, Constants(device)
        # Apart, so that reading many tensors evicts no plan of the whole model.
        self._whole: _Idle = OrderedDict()
        self._partial: _Idle = OrderedDict()
        self._lending, self._planning = Lock(), Lock()

    def results(self, layouts: Mapping[str, Layout], only: str | None = None) -> dict[str, Layout]:
        """What a plan would give, found without compiling anything."""
        with self._planning:
            graph = trace(self._model, layouts, self._constants, only)
        return {name: symbol.layout for name, symbol in graph.outputs.items()}

    @contextmanager
    def lend(self, layouts: Mapping[str, Layout], only: str | None = None) -> Iterator[Plan]:
        signature = (frozenset(layouts.items()), only)
        idle = self._whole if only is None else self._partial
        with self._lending:
            plan = idle[signature].pop() if idle.get(signature) else None
        if plan is None:
            with self._planning:
                queue = take_queue(self._device)
                plan = Plan.of(self._model, layouts, queue, self._constants, only)
            return_with(plan, queue)
        try:
            yield plan
        finally:
            plan.queue.synchronize()
            with self._lending:
                idle.setdefault(signature, []).append(plan)
                idle.move_to_end(signature)
                if len(idle) > _SIGNATURES_KEPT:
                    idle.popitem(last=False)
