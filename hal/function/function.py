"""A model that is ready to be evaluated on a device."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from hal.base import ArgumentError, Array, StateError, allocating, random_keys
from hal.core import Device, Layout, Tensor, check_tensors
from hal.core.closing import Closeable, while_open
from hal.core.trace import Recorder, UnrepeatableError, current_trace, refuse_in_trace
from hal.function.buffers import Buffers, read_fields, writable_fields
from hal.function.last_inputs import LastInputs, marked
from hal.function.state import State
from hal.graph import Field
from hal.graph.interface import Interface, UndecidedError
from hal.runtime.arguments import Feeds, layouts_of
from hal.runtime.plan import Plan
from hal.runtime.runner import Runner

T = TypeVar("T")
_Shapes: TypeAlias = Mapping[str, Sequence[int]]


class Supplier(Protocol):
    """Where a function's executables come from. It can be pickled."""

    takes_tensors: bool
    placement: dict[str, str]

    @property
    def model(self) -> Interface: ...

    @property
    def device(self) -> Device: ...

    def executor(self, model: Any, caches: Mapping[str, int]) -> Runner[Any]:
        """For its model with other inputs optional, of which `caches` should grow in place."""

    def traced(self, trace: Recorder, feeds: Feeds) -> dict[str, Tensor]:
        """The model's outputs inside a function that `hal.jit` traces."""


class Function(Closeable):
    """A model on a device, from `hal.load`.

    Threads may evaluate at the same time: each gets a plan of its own, and all share the weights.
    With state, they take turns. Its memory is freed by `close`, by `with`, or with the object.
    Unpickling gives a function of its own, with the same weights, options and state.
    """

    def __init__(self, supplier: Supplier, state: Mapping[str, str], is_read: bool = True) -> None:
        self._is_read = is_read
        """Whether `read` may be called. If not, the inputs need no checksums."""
        model, device, self._supplier = supplier.model, supplier.device, supplier
        self._state = State(model, state, device)
        self._model = self._state.optional_in(model)
        self._executor = supplier.executor(self._model, self._state.growing)
        self._state.keep_in_place(self._executor.caches)
        self._placement = supplier.placement
        self._last = LastInputs()
        self._keys = random_keys.keys() if random_keys.KEY in model.feedable else None
        self.name = model.name
        self.device = device
        self.inputs: tuple[Field, ...] = self._model.inputs
        """The inputs that the caller must feed. Inputs that are state are left out."""
        self.outputs: tuple[Field, ...] = model.outputs
        self.optimal_thread_count = 1 if state else device.optimal_thread_count
        """How many concurrent callers give the most evaluations per second."""
        names = [field.name for field in model.outputs]
        self._returned = [name for name in names if not self._state.is_cache(name)] or names
        self._lendable = {*model.feedable, *names} - {*self._state.fields}
        """The state takes its outputs from the arena, so kernels must write those there."""
        self._is_fixed = _are_fixed((*model.inputs, *self._state.fields.values()))
        if _are_fixed(model.inputs):  # Then a faulty model can fail at load.
            with suppress(UndecidedError):
                results = self._executor.results(self._layouts_for({}))
                self._state.check_results({name: one.shape for name, one in results.items()})
        super().__init__()

    @property
    def placement(self) -> dict[str, str]:
        """The nodes that `fallback` has moved so far, each with the spec of the device it is on."""
        return dict(self._placement)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Evaluate on inputs in the model's order, or by name. Several outputs come as a tuple.

        A decoder's caches are left out of the result. Under `hal.jit`, the model fuses with the
        function around it.
        """
        names = [field.name for field in self.inputs]
        feeds = dict(zip(names, inputs, strict=False))
        if len(feeds) < len(inputs) or not feeds.keys().isdisjoint(named):
            raise ArgumentError(f"the model takes the inputs {names}, each of them once")
        results = self.evaluate(feeds | named, outputs=self._returned)
        return tuple(results.values()) if len(results) > 1 else results.popitem()[1]

    @while_open
    def evaluate(
        self, inputs: Mapping[str, Any], *, outputs: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """The outputs by name: NumPy arrays, or tensors on the device if any input is one.

        `outputs` names the only ones to return, which spares a large state its copy.
        """
        feeds = self._model.checked_feeds(inputs)
        home = next((feed.device for feed in feeds.values() if isinstance(feed, Tensor)), None)
        if outputs is not None:
            self._model.check_outputs(outputs)
        if trace := current_trace():
            if self._state.fields or self._keys or not home:
                raise UnrepeatableError(f"the model {self.name} has state, noise, or no tensor")
            results = self._supplier.traced(trace, feeds)
            return results if outputs is None else {name: results[name] for name in outputs}

        def collect(plan: Plan) -> dict[str, Any]:
            if home is self.device:
                names = plan.outputs if outputs is None else outputs
                return {name: plan.copy(plan.outputs[name]) for name in names}
            arrays = plan.download(outputs)
            return {name: home.tensor(y) for name, y in arrays.items()} if home else arrays

        given, lends = (self._checked(feeds), ()) if home else (feeds, self._lendable)
        return self._evaluate(given, collect, lends)

    @while_open
    def evaluate_into(
        self, inputs: Buffers, outputs: Buffers, *, shapes: _Shapes | None = None
    ) -> None:
        """Evaluate from the caller's little-endian buffers into others.

        Each side is one buffer with all its fields in order, or a list or dict with one for each.
        `shapes` gives those of dynamic inputs, by name.
        """
        feeds = read_fields(inputs, self._model.input_layouts({} if shapes is None else shapes))

        def collect(plan: Plan) -> None:
            names = [field.name for field in self.outputs]
            targets = writable_fields(outputs, {n: plan.outputs[n].layout for n in names})
            for name, target in targets.items():
                target[...] = plan.outputs[name].numpy()

        self._evaluate(feeds, collect)

    @while_open
    def read(self, name: str) -> Array:
        """Any named tensor of this thread's last evaluation, even one that was fused away.

        The tensor is computed again from that evaluation's inputs, so none may have changed since.
        The state does not advance. An evaluation that `hal.jit` has fused does not count.
        """
        self._model.check_tensor_name(name)
        return self._again(name, Tensor.numpy)

    @while_open
    def field(self, name: str, *, shapes: _Shapes | None = None) -> Field:
        """Any named tensor's dtype and shape, for inputs of these `shapes` if they are dynamic.

        Without them, a dynamic model's inputs and outputs are as it declares them, and its other
        tensors as in this thread's last evaluation.
        """
        self._model.check_tensor_name(name)
        feeds = self._last.by_name() if shapes is None else None
        if shapes is None and not self._is_fixed and (declared := self._model.declared(name)):
            return declared
        inputs = layouts_of(feeds) if feeds else self._layouts_for({} if shapes is None else shapes)
        try:
            layout = _computed(self._executor.results(inputs, (name,)), name)
        except UndecidedError:
            if feeds is None:
                raise
            layout = self._again(name, lambda tensor: tensor.layout)
        return Field(name, layout.dtype, layout.shape)

    @while_open
    def reset(self, values: Mapping[str, Any] | None = None) -> None:
        """Put the state back to its start, or to copies of `values`, keyed by input name."""
        names = list(self._state.links.values())
        given = self._checked(self._model.checked_values({} if values is None else values))
        if unknown := [name for name in given if name not in names]:
            raise ArgumentError(f"{unknown[0]!r} is not in the state, which holds {names}")
        for value in given.values():
            if isinstance(value, Tensor):
                value.allocation.synchronize()
        self._state.reset({name: value.copy() for name, value in given.items()})

    @while_open
    def truncate(self, length: int) -> None:
        """Cut a decoder's caches back to their first `length` positions. Nothing is copied."""
        with self._state.turn:
            self._state.truncate(length)
            self._last = LastInputs()  # The next evaluation overwrites what those have read.

    @while_open
    def reorder(self, rows: Sequence[int] | Array | Tensor, *, axis: int | None = None) -> None:
        """Replace the state's batch by the listed `rows` of it, as beam search does.

        Rows may be repeated or dropped. `axis` is the batch's, where the model does not name it.
        """
        with self._state.turn:
            self._state.reorder(rows, axis)

    @while_open
    def __reduce__(self) -> tuple[Any, ...]:
        with self._state.turn:
            values = {name: np.asarray(x) for name, x in self._state.values.by_name().items()}
        return _unpickled, (self._supplier, self._state.links, values)

    def _evaluate(
        self, given: Feeds, collect: Callable[[Plan], T], lends: Collection[str] = ()
    ) -> T:
        """`collect` gets a plan that has started with `lends`. After an error the state stays."""
        refuse_in_trace("a model cannot write to buffers", "call it with tensors")
        with self._state.turn, allocating("an evaluation"):
            feeds, caches = self._state.fed(given)
            if self._keys:
                feeds.setdefault(random_keys.KEY, next(self._keys))
            with self._executor.evaluation(feeds, None, None, caches, lends) as plan:
                following = self._state.following(plan, caches)
                outputs = collect(plan)
            # A step that the state has not taken must never be repeated over a later one's cache.
            last = marked(feeds, caches, given if self._is_read else ())
            self._state.values, self._last.last = following, last
        return outputs

    def _again(self, name: str, collect: Callable[[Tensor], T]) -> T:
        """Compute one tensor of this thread's last evaluation."""
        only = None if any(field.name == name for field in self.outputs) else (name,)
        with self._state.turn:
            feeds, caches = self._last.unchanged(name)
            with self._executor.evaluation(feeds, only, None, caches) as plan:
                return collect(_computed(plan.outputs, name))

    def _checked(self, feeds: Feeds) -> Feeds:
        if not self._supplier.takes_tensors:  # A compiled model for cpu has a device of its own.
            return {name: np.asarray(feed) for name, feed in feeds.items()}
        tensors = [feed for feed in feeds.values() if isinstance(feed, Tensor)]
        check_tensors("this function", self.device, *tensors)
        return feeds

    def _layouts_for(self, shapes: _Shapes) -> dict[str, Layout]:
        inputs = self._state.completed(self._model.input_layouts(shapes))
        if key := self._model.feedable.get(random_keys.KEY):
            inputs[key.name] = key
        return layouts_of(inputs)

    def _release(self) -> None:
        del self._supplier, self._model, self._executor, self._state, self._last
        self.device.trim()

    def __repr__(self) -> str:
        return f"<Function {self.name!r} on {self.device.info.spec}>"


def _computed(results: Mapping[str, T], name: str) -> T:
    if name not in results:
        raise StateError(f'"{name}" is no tensor, or lies in a graph that did not run')
    return results[name]


def _are_fixed(fields: Sequence[Field]) -> bool:
    return all(field.fixed_shape is not None for field in fields)


def _unpickled(supplier: Supplier, links: Mapping[str, str], values: Feeds) -> Function:
    function = Function(supplier, links)
    function.reset(values)
    return function
