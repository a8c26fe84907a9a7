"""The plans of one model on one device."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

from hal.core.device import Device
from hal.core.layout import Layout
from hal.core.locks import Lock
from hal.core.queue import Queue
from hal.function.constants import Constants
from hal.function.model import Model
from hal.function.plan import Plan
from hal.function.tracing import trace

_Signature: TypeAlias = tuple[frozenset[tuple[str, Layout]], str | None]
_SIGNATURES_KEPT = 8


class Plans:
    """Lends each caller a plan of its own, and keeps those of the last few input shapes.

    All plans share the weights. `only` names one tensor to compute in place of the model's outputs.
    """

    def __init__(self, model: Model, device: Device) -> None:
        self._model, self._device, self._constants = model, device, Constants(device)
        self._idle: OrderedDict[_Signature, list[Plan]] = OrderedDict()
        self._spare_queues: list[Queue] = []  # Weights remember every queue, so these are reused.
        self._lending, self._planning = Lock(), Lock()

    def results(self, layouts: Mapping[str, Layout], only: str | None = None) -> dict[str, Layout]:
        """What a plan would give, found without compiling anything."""
        with self._planning:
            graph = trace(self._model, layouts, self._constants, only)
        return {name: symbol.layout for name, symbol in graph.outputs.items()}

    @contextmanager
    def lend(self, layouts: Mapping[str, Layout], only: str | None = None) -> Iterator[Plan]:
        signature = (frozenset(layouts.items()), only)
        with self._lending:
            plan = idle.pop() if (idle := self._idle.get(signature)) else None
        if plan is None:
            with self._planning:
                queue = self._spare_queues.pop() if self._spare_queues else self._device.queue()
                plan = Plan.of(self._model, layouts, queue, self._constants, only)
        try:
            yield plan
        finally:
            plan.queue.synchronize()
            self._keep(signature, plan)

    def _keep(self, signature: _Signature, plan: Plan) -> None:
        with self._lending:
            self._idle.setdefault(signature, []).append(plan)
            self._idle.move_to_end(signature)
            if len(self._idle) > _SIGNATURES_KEPT:
                _, evicted = self._idle.popitem(last=False)
                self._spare_queues += [plan.queue for plan in evicted]
