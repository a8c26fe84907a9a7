"""Running an ONNX model on one device, and compiling its segments as they meet new sizes."""

import functools
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from hal.base import Array, Lock, ModelError, blaming
from hal.builder.constants import Constants
from hal.core import Device, Layout
from hal.function import host_nodes
from hal.function.compiling import Compiled, Compiler, ModelEntry
from hal.function.host_nodes import HostValue
from hal.function.signature import Signature
from hal.graph import Symbol
from hal.lowering.fallback import Fallback
from hal.lowering.graph_plan import GraphPlan
from hal.onnx.model import InnerGraph, Model, every_node
from hal.onnx.segments import Continuation, Held, item_name
from hal.runtime.arguments import Arguments, Feeds, Shaped
from hal.runtime.bytecode import Registers
from hal.runtime.caches import NO_CACHES, Caches
from hal.runtime.executable import Entry, Executable
from hal.runtime.runner import KEPT, Evaluation, Only, Runner
from hal.tuned.winners import Winners


class SegmentPlan(GraphPlan):
    @property
    def lowered(self) -> Compiled:
        return self.executable.origin  # type: ignore[no-any-return]


class Executor(Runner[SegmentPlan]):
    """The options are those of `Compiler`."""

    def __init__(
        self,
        model: Model,
        device: Device,
        fallback: Fallback | None = None,
        constants: Constants | None = None,
        *,
        caches: Mapping[str, int] | None = None,
        **options: bool,
    ) -> None:
        super().__init__(device, SegmentPlan, caches or {})
        self._model, self.constants = model, constants or Constants(device, Winners(device))
        self._compiler = Compiler(model, self.constants, fallback, **options)
        self._whole = ModelEntry(Continuation.of(model), caches=caches, is_first=True)
        self._partial: OrderedDict[tuple[str, ...], ModelEntry] = OrderedDict()
        self._compiled: OrderedDict[tuple[Any, ...], Compiled] = OrderedDict()
        self._segments += sum(len(node.graphs) for node in every_node(model.nodes))
        self._listing, self._compiling = Lock(), Lock()

    def results(self, inputs: Mapping[str, Shaped], only: Only = None) -> dict[str, Layout]:
        return self._results(self._entry(only), inputs)

    def first_segment(self, inputs: Mapping[str, Shaped]) -> Compiled:
        return self._segment(self._whole, self._signature(self._whole, inputs))

    @contextmanager
    def acquire(self, feeds: Feeds, caches: Caches = NO_CACHES) -> Iterator[SegmentPlan]:
        """The first plan of an evaluation, not yet started."""
        with self._instance() as instance:
            yield self._first(instance, self._whole, feeds, None, caches)

    def values(self, feeds: Feeds, names: Sequence[str]) -> dict[str, Array]:
        """Those of the named tensors that the evaluation computes. A loop gives its last."""
        with self.evaluation(feeds, tuple(names)) as plan:
            plan.queue.synchronize()
            return plan.download()

    def _entry(self, only: Only) -> ModelEntry:
        if only is None:
            return self._whole
        with self._listing:
            entry = self._partial.pop(only, None)
            entry = entry or ModelEntry(Continuation.of(self._model, only), is_first=True)
            self._partial[only] = entry
            if len(self._partial) > KEPT:
                self._partial.popitem(last=False)
        return entry

    def _find(
        self, entry: Entry, arguments: Arguments, earlier: Mapping[str, Any]
    ) -> tuple[Executable, Registers]:
        executable, registers = super()._find(entry, arguments, earlier)
        with self._listing, suppress(KeyError):
            self._compiled.move_to_end(_key(entry, executable.origin))
        return executable, registers

    def _missing(
        self, entry: ModelEntry, arguments: Arguments, earlier: Mapping[str, Any]
    ) -> Iterator[Executable]:
        signature = self._compiler.signature(entry, arguments, earlier)
        compiled = self._segment(entry, signature)
        compiled.variants_for(signature.sizes)
        _forget(entry, compiled)
        yield compiled.executable()

    def _segment(self, entry: ModelEntry, signature: Signature) -> Compiled:
        def find() -> Compiled | None:
            with self._listing:
                for (_, own, _), one in reversed(self._compiled.items()):
                    is_alike = own is entry and one.signature.pattern == signature.pattern
                    if is_alike and signature.sizes[one.guards]:
                        return one
            return None

        if found := find():
            return found
        with self._compiling, self._boundary:
            if found := find():
                return found
            compiled = self._compiler.compile(entry, signature)
            if entry.continuation.outputs is self._whole.continuation.outputs:
                self._check_outputs(compiled)
            with self._listing:
                self._compiled[key := _key(entry, compiled)] = compiled
                # Reading many inner tensors evicts nothing of the whole model's.
                alike = [one for one in self._compiled if (one[0] is None) == (key[0] is None)]
                if len(alike) > KEPT * self._segments:
                    _forget(alike[0][1], self._compiled.pop(alike[0]))
        return compiled

    def _signature(self, entry: ModelEntry, inputs: Mapping[str, Any]) -> Signature:
        return self._compiler.signature(entry, Arguments.of_all(inputs, entry.caches), {})

    def _results(self, entry: ModelEntry, inputs: Mapping[str, Any]) -> dict[str, Layout]:
        signature = self._signature(entry, inputs)
        if (compiled := self._segment(entry, signature)).following:
            raise compiled.segment.undecided()
        outputs = compiled.graph.outputs
        return {name: signature.sizes.concrete(y.layout) for name, y in outputs.items()}

    def _between(
        self, plan: SegmentPlan, evaluation: Evaluation[SegmentPlan]
    ) -> tuple[Arguments, Mapping[str, Any]]:
        if (node := plan.lowered.segment.node) is None:
            return super()._between(plan, evaluation)
        bodies, exports = plan.lowered.bodies, _exports(plan, evaluation)
        call = functools.partial(self._call, bodies, evaluation)

        def describe(body: InnerGraph, feeds: Mapping[str, Any]) -> dict[str, Layout]:
            return self._results(bodies[body], feeds)

        with blaming(node.label):
            wanted = evaluation.only or ()
            feeds = host_nodes.run(node, exports, call, describe, self.constants, wanted)
        return Arguments.of_inputs(feeds), feeds

    def _call(
        self,
        bodies: Mapping[InnerGraph, ModelEntry],
        outer: Evaluation[SegmentPlan],
        body: InnerGraph,
        feeds: Mapping[str, HostValue],
    ) -> dict[str, HostValue]:
        inner = Evaluation(outer.only, outer.watcher)
        with self._instance() as instance:
            (plan := self._run(instance, bodies[body], feeds, inner)).queue.synchronize()
            return _exports(plan, inner)

    def _check_outputs(self, compiled: Compiled) -> None:
        for field in () if compiled.following else self._model.outputs:
            y = compiled.segment.exports[field.name]
            found = str(y.dtype) if isinstance(y, Symbol) else "no tensor"
            if found != field.dtype.name:
                raise ModelError(
                    f'the output "{field.name}" is {found}, but is declared {field.dtype}'
                )


def _key(entry: Any, compiled: Compiled) -> tuple[Only, ModelEntry, Compiled]:
    return entry.continuation.only, entry, compiled


def _forget(entry: Entry, compiled: Compiled) -> None:
    entry.executables = tuple(one for one in entry.executables if one.origin is not compiled)


def _exports(plan: SegmentPlan, evaluation: Evaluation[Any]) -> dict[str, Any]:
    arrays, values = plan.download(), dict[str, HostValue]()
    for name, value in plan.lowered.segment.exports.items():
        if isinstance(value, Held):
            values[name] = evaluation.fed[value.name]
        elif isinstance(value, list):
            values[name] = [Symbol.constant(arrays[item_name(name, k)]) for k in range(len(value))]
        else:
            values[name] = arrays.get(name)
    return values
