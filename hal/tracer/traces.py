"""A function's traces, each for the calls that have its signature and meet its guards."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from hal.core import Allocation, Tensor
from hal.kernels.checking import is_checking
from hal.runtime.call import Call, describe_call, remember
from hal.symbolic.scalar import NUMBERS
from hal.tracer.compiled import CompiledTrace
from hal.tracer.effects import Effects
from hal.tracer.signature import TraceSignature
from hal.tracer.trees import flatten, has_container, unflatten

MISSED = object()
_TRACES_KEPT = 16  # For one signature.


class Prepared(NamedTuple):
    """A trace, bound to one set of layouts."""

    repeat: Call
    assemble: Callable[[list[Tensor]], Any] | None
    effects: Effects | None

    def attempt(
        self, buffers: list[Allocation], numbers: list[Any], is_checked: bool = False
    ) -> Any:
        """The function's result, or `MISSED` if a guard fails."""
        if (results := self.repeat(buffers, numbers, is_checked)) is None:
            return MISSED
        return self.assemble(results) if self.assemble else results[0]


class Traces:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = getattr(function, "__name__", "the function").strip("_")
        self.calls: dict[Hashable, Prepared] = {}
        """The prepared calls, by the exact layouts of their tensors."""
        self._traces: dict[Hashable, tuple[CompiledTrace, ...]] = {}
        """The compiled traces, by the symbolic layouts of their tensors."""

    def run(
        self,
        key: Hashable,
        context: Hashable,
        signature: TraceSignature,
        trace: Callable[[], CompiledTrace],
    ) -> tuple[Any, Prepared]:
        """A call that `calls` lacks under `key`. `context` is whatever else a trace depends on."""
        known = look_up(self._traces, family := (context, signature.key, is_checking())) or ()
        for compiled in known:
            if call := compiled.call(signature):
                break
        else:
            remember(self._traces, family, (compiled := trace(), *known)[:_TRACES_KEPT])
            call = compiled.call(signature)
            assert call
        prepared = Prepared(call, compiled.assembler(signature), compiled.effects)
        remember(self.calls, key, prepared)
        return prepared.attempt(signature.buffers, signature.numbers, is_checked=True), prepared


class Operation(Traces):
    """One of hal's own functions, which reads nothing but its arguments."""

    def call(self, operands: Sequence[Any], keywords: Mapping[str, Any], key: Hashable) -> Any:
        """`key` was made without looking into containers."""
        leaves: list[Any] = []
        options = {k: tuple(x) if type(x) is list else x for k, x in keywords.items()}
        structure = flatten(operands, leaves)
        context = (structure, *options.items())
        if has_container(operands):
            key, buffers, numbers = describe_call([context], leaves, NUMBERS)
            prepared = look_up(self.calls, key)
            if prepared and (result := prepared.attempt(buffers, numbers)) is not MISSED:
                return result

        def on_leaves(given: list[Any]) -> Any:
            return self.function(*unflatten(structure, iter(given)), **options)

        signature = TraceSignature(self.name, leaves, NUMBERS)
        trace = partial(CompiledTrace, self.name, on_leaves, signature)
        return self.run(key, context, signature, trace)[0]


def look_up(cache: Mapping[Hashable, Any], key: Hashable) -> Any:
    try:
        return cache.get(key)
    except TypeError:  # An argument is a list, say.
        return None
