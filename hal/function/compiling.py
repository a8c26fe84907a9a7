"""The one way from a model's segment to an executable."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from hal.builder.constants import Constants
from hal.function.signature import Signature
from hal.graph import Graph, Storage
from hal.lowering.fallback import Fallback
from hal.lowering.lowered import LoweredGraph
from hal.lowering.memory import plan_memory
from hal.onnx.model import InnerGraph, Model
from hal.onnx.segments import Continuation, Segment, tensors_in
from hal.onnx.tracing import Tracer
from hal.passes.appending import append_in_place
from hal.passes.pipeline import optimize
from hal.runtime.arguments import Arguments
from hal.runtime.executable import BORROWED, Entry, Executable
from hal.symbolic.expression import Assuming


class ModelEntry(Entry):
    """An entry with all that it takes to compile its segment."""

    def __init__(
        self,
        continuation: Continuation,
        slots: Mapping[Storage, int] | None = None,
        caches: Mapping[str, int] | None = None,
        *,
        is_first: bool = False,
    ) -> None:
        super().__init__(continuation.depth)
        self.continuation = continuation
        self.slots = slots or {}
        """Of what earlier segments have left in the arena."""
        self.caches = caches or {}
        """For each input that grows in place, its axis. They have the borrowed slots, in order."""
        self.is_first = is_first
        """Whether it is fed the model's own inputs."""


class Compiled(LoweredGraph):
    """One segment, for one signature."""

    signature: Signature
    segment: Segment
    following: ModelEntry | None
    bodies: Mapping[InnerGraph, ModelEntry]
    plain: Graph | None
    """The graph before the passes, if it was asked for."""

    def executable(self) -> Executable:
        return self.assemble(self.signature.key, self.signature.arguments, self.following)


class Compiler:
    """With `always_rounds`, bfloat16 is used even where it is no faster."""

    def __init__(
        self,
        model: Model,
        constants: Constants,
        fallback: Fallback | None = None,
        *,
        keeps_plain: bool = False,
        always_rounds: bool = False,
    ) -> None:
        self._model, self._constants, self._fallback = model, constants, fallback
        self._mixed, self._keeps_plain = model.mixed_precision, keeps_plain
        is_in_vain = not (always_rounds or constants.device.prefers_bfloat16)
        if self._mixed.precision == "bfloat16" and is_in_vain:
            self._mixed = replace(self._mixed, precision="float32")
        self._entries: WeakValueDictionary[Hashable, ModelEntry] = WeakValueDictionary()

    def signature(
        self, entry: ModelEntry, arguments: Arguments, earlier: Mapping[str, Any]
    ) -> Signature:
        is_symbolic = self._model.takes_symbolic_extents
        if entry.continuation.wanted:
            return Signature.of_values(arguments, f"value {entry.depth}", earlier, is_symbolic)
        fields = self._model.feedable if entry.is_first else {}
        return Signature.of_inputs(arguments, entry.caches, fields, earlier, is_symbolic)

    def compile(
        self, entry: ModelEntry, signature: Signature, asked: Assuming | None = None
    ) -> Compiled:
        """`asked` gets the guards, even if the model refuses these sizes."""
        with asked or Assuming(signature.sizes) as assumed:
            inputs, start = signature.inputs(entry.caches), entry.continuation
            caches = [x for _, x in tensors_in({name: inputs[name] for name in entry.caches})]
            slots = {**entry.slots, **{x.storage: BORROWED + k for k, x in enumerate(caches)}}
            if caches:
                start = replace(start, caches=dict(zip(caches, entry.caches.values(), strict=True)))
            values = signature.read_back(start.wanted.dtype) if start.wanted else None
            plain, segment = Tracer(start, self._constants).segment(inputs, values)
            graph = append_in_place(optimize(plain, self._constants, self._mixed), slots)
            # What later segments read gets the lowest slots, so that different paths agree on them.
            free = itertools.filterfalse(set(slots.values()).__contains__, itertools.count())
            slots |= {x.storage: next(free) for x in graph.kept if x.storage not in slots}
            memory = plan_memory(graph, slots)
            compiled = Compiled(graph, memory, assumed.guards, self._constants, self._fallback)
        kept = {x.storage: slots[x.storage] for x in graph.kept}
        compiled.signature, compiled.segment = signature, segment
        compiled.following = self._entry(segment.rest, kept) if segment.rest else None
        compiled.bodies = {body: ModelEntry(start) for body, start in segment.bodies.items()}
        compiled.plain = plain if self._keeps_plain else None
        return compiled

    def _entry(self, rest: Continuation, slots: Mapping[Storage, int]) -> ModelEntry:
        """Paths that leave the same tensors behind, as two branches do, go on together."""
        return self._entries.setdefault(rest.identity(slots), ModelEntry(rest, slots))
