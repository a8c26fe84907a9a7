"""The executables of one model on one device, and the instances that run them."""

import functools
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias, TypeVar

import numpy as np

from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.guard import Guard
from hal.core.layout import Layout
from hal.core.locks import Lock
from hal.core.spare_queues import return_with, take_queue
from hal.core.tensor import Tensor
from hal.function.compiling import Shaped, Signature, compile_model
from hal.graph.constants import Constants
from hal.importer.model import Model
from hal.importer.tracing import Lookup, no_values
from hal.runtime.executable import Executable
from hal.runtime.fallback import Fallback
from hal.runtime.instance import Instance
from hal.runtime.plan import Plan

T = TypeVar("T")
Feeds: TypeAlias = Mapping[str, Array | Tensor]
_KEPT = 16


class Executor:
    """Gives each caller an instance of its own. All share the executables and the weights.

    `only` names one tensor to compute in place of the model's outputs. Where a shape follows from
    a tensor's values, those are found first, and choose the executable too.
    """

    def __init__(self, model: Model, device: Device, fallback: Fallback | None = None) -> None:
        self._model, self._device, self._constants = model, device, Constants(device)
        self._fallback, self._guard = fallback, Guard(device.info.spec)
        self._executables: OrderedDict[tuple[Hashable, ...], Executable] = OrderedDict()
        self._determining: dict[Hashable, dict[str, None]] = {}
        """For the names of the feeds and `only`, the tensors whose values any graph has assumed."""
        self._partial_kept = _KEPT
        self._idle: list[Instance] = []
        self._listing, self._compiling = Lock(), Lock()

    def results(
        self, inputs: Mapping[str, Shaped], only: str | None = None, values: Lookup = no_values
    ) -> dict[str, Layout]:
        """What a plan would give, found without choosing a kernel."""
        signature = Signature.of(self._model, inputs)
        outputs = self._executable(signature, only, values).graph.outputs
        return {name: signature.sizes.concrete(y.layout) for name, y in outputs.items()}

    def values(self, feeds: Feeds) -> Lookup:
        """Computes a named tensor of the evaluation of `feeds`, once."""
        return functools.partial(self._value, feeds, {})

    @contextmanager
    def acquire(
        self, feeds: Feeds, only: str | None = None, values: Lookup | None = None
    ) -> Iterator[Plan]:
        values, names = values or self.values(feeds), frozenset(feeds)
        shapes = frozenset((name, feed.shape, feed.dtype.num) for name, feed in feeds.items())
        key = (only, shapes, self._assumptions(names, only, values))
        instance = self._take_instance()
        try:
            with self._guard:
                if (plan := instance.plans.get(key)) is None:
                    signature = Signature.of(self._model, feeds)
                    plan = instance.bind(self._executable(signature, only, values), signature.sizes)
                    key = (only, shapes, self._assumptions(names, only, values))
                    self._keep(instance.plans, key, plan, only)
                instance.plans.move_to_end(key)
                yield plan
        finally:
            with self._guard:
                instance.queue.synchronize()
            self._idle.append(instance)

    def _keep(self, recent: OrderedDict[Any, T], key: Any, value: T, only: str | None) -> None:
        """A key begins with `only`. Reading many tensors evicts nothing of the whole model's."""
        recent[key] = value
        alike = [one for one in recent if (one[0] is None) == (only is None)]
        if len(alike) > (_KEPT if only is None else self._partial_kept):
            del recent[alike[0]]

    def _take_instance(self) -> Instance:
        with suppress(IndexError):
            return self._idle.pop()
        return_with(instance := Instance(take_queue(self._device)), instance.queue)
        return instance

    def _assumptions(self, names: frozenset[str], only: str | None, values: Lookup) -> Hashable:
        assumed = [(name, values(name)) for name in self._determining.get((names, only), ())]
        return tuple((name, value.shape, value.tobytes()) for name, value in assumed)

    def _executable(self, signature: Signature, only: str | None, values: Lookup) -> Executable:
        names = frozenset(name for name, *_ in signature.inputs)

        def key() -> Hashable:
            return (signature.key, self._assumptions(names, only, values))

        def find(wanted: Hashable) -> Executable | None:
            with self._listing:
                for own, executable in reversed(self._executables.items()):
                    if own[:2] == (only, wanted) and signature.sizes[executable.guards]:
                        self._executables.move_to_end(own)
                        return executable
            return None

        if found := find(key()):
            return found
        with self._compiling, self._guard:
            if found := find(key()):
                return found
            _, executable = compile_model(
                self._model, signature, self._constants, values, only, self._fallback
            )
            if assumed := dict.fromkeys(executable.graph.assumed):
                self._determining[names, only] = self._determining.get((names, only), {}) | assumed
                # Every evaluation needs the executables of the shape-determining tensors.
                self._partial_kept = _KEPT + len(set().union(*self._determining.values()))
            wanted = key()
            with self._listing:
                self._keep(self._executables, (only, wanted, executable.guards), executable, only)
        return executable

    def _value(self, feeds: Feeds, found: dict[str, Array], name: str) -> Array:
        if name in found:
            return found[name]
        if name in feeds:
            feed = feeds[name]
            found[name] = feed.numpy() if isinstance(feed, Tensor) else _native_copy(feed)
        else:
            with self.acquire(feeds, name, functools.partial(self._value, feeds, found)) as plan:
                found[name] = plan.run(feeds)[name]
        return found[name]


def layouts_of(feeds: Mapping[str, Shaped]) -> dict[str, Layout]:
    return {name: Layout.dense(feed.shape, feed.dtype) for name, feed in feeds.items()}


def _native_copy(array: Array) -> Array:
    return np.array(array, array.dtype.newbyteorder("="))
