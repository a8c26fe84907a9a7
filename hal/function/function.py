"""A model that is ready to be evaluated on a device."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.layout import Layout
from hal.core.locks import Lock
from hal.core.problem import check_tensors
from hal.core.queue import Queue
from hal.core.tensor import Tensor
from hal.function.constants import Constants
from hal.function.field import Field
from hal.function.model import Model, ModelSource, import_model
from hal.function.plan import Plan
from hal.function.tracing import trace
from hal.plugin import selection

_Signature: TypeAlias = frozenset[tuple[str, Layout]]
_SIGNATURES_KEPT = 8


class Function:
    """A model on a device, from `hal.load`.

    A plan is made for each set of input shapes, and those of the last few are kept. Threads may
    evaluate at the same time: each gets a plan of its own, and all share the weights.
    """

    def __init__(self, model: Model, device: Device) -> None:
        self.name = model.name
        self.device = device
        self.inputs: tuple[Field, ...] = model.inputs
        self.outputs: tuple[Field, ...] = model.outputs
        self._model, self._constants = model, Constants(device)
        self._idle: OrderedDict[_Signature, list[Plan]] = OrderedDict()
        self._spare_queues: list[Queue] = []  # Weights remember every queue, so these are reused.
        self._lending, self._planning = Lock(), Lock()
        if (layouts := _fixed_layouts(model.inputs)) is not None:
            trace(model, layouts, self._constants)  # So that a faulty model fails at load.

    def evaluate(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs by name: NumPy arrays, or tensors on the device if any input is one."""
        feeds = self._model.checked_feeds(inputs)
        tensors = [feed for feed in feeds.values() if isinstance(feed, Tensor)]
        check_tensors("this function", self.device, *tensors)
        with self._plan_for(feeds) as plan:
            return plan.run(feeds)

    @contextmanager
    def _plan_for(self, feeds: Mapping[str, Array | Tensor]) -> Iterator[Plan]:
        layouts = {name: Layout.dense(feed.shape, feed.dtype) for name, feed in feeds.items()}
        signature = frozenset(layouts.items())
        with self._lending:
            plan = idle.pop() if (idle := self._idle.get(signature)) else None
        if plan is None:
            with self._planning:
                queue = self._spare_queues.pop() if self._spare_queues else self.device.queue()
                plan = Plan.of(self._model, layouts, queue, self._constants)
        yield plan
        with self._lending:
            self._idle.setdefault(signature, []).append(plan)
            self._idle.move_to_end(signature)
            if len(self._idle) > _SIGNATURES_KEPT:
                _, evicted = self._idle.popitem(last=False)
                self._spare_queues += [plan.queue for plan in evicted]

    def __repr__(self) -> str:
        return f"<Function {self.name!r} on {self.device.info.spec}>"


def _fixed_layouts(fields: tuple[Field, ...]) -> dict[str, Layout] | None:
    layouts = {}
    for field in fields:
        fixed = [extent for extent in field.shape or () if isinstance(extent, int)]
        if tuple(fixed) != field.shape:
            return None
        layouts[field.name] = Layout.dense(fixed, field.dtype)
    return layouts


def load(model: ModelSource, device: selection.DeviceSpec = None) -> Function:
    """Load an ONNX model from a path, bytes or a `ModelProto`. `device` is as for `hal.device`."""
    opened = selection.device(device)
    return Function(import_model(model, opened.registry.onnx_rules), opened)
