"""Functions that are traced once, and from then on only repeat their launches."""

import functools
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

from hal.core.call import Call, describe_call, remember
from hal.core.errors import ArgumentError
from hal.core.expression import Sizes
from hal.core.scalar import NUMBERS, NUMPY_NUMBERS
from hal.core.tensor import Tensor
from hal.core.trace import current_trace
from hal.kernels.checking import is_checking
from hal.tracer.compiled import Compiled
from hal.tracer.signature import Signature
from hal.tracer.trees import Structure, flatten, unflatten

P = ParamSpec("P")
T = TypeVar("T")
_Prepared: TypeAlias = tuple[Call, Callable[[list[Tensor]], Any] | None]
_TRACES_KEPT = 16  # For one signature.


def jit(function: Callable[P, T]) -> Callable[P, T]:
    """Trace a function of tensors into one graph, which is fused and then replayed in one call.

    It may use `hal.array`, `hal.ops` and your kernels, and may write to its arguments. Tensors may
    come and go in tuples, lists and dicts. New sizes, floats and NumPy scalars need no new trace;
    any other argument does. Python's own effects happen only while it is traced.
    """
    if not callable(function):
        raise ArgumentError(f"jit takes a function, not {function!r:.60}")
    return _wrapped(function, NUMPY_NUMBERS | {float}, has_options=False)


def eager(function: Callable[P, T]) -> Callable[P, T]:
    """`jit` for one operation. Its operands are positional, and its keywords are options."""
    return _wrapped(function, NUMBERS, has_options=True)


def _wrapped(
    function: Callable[P, T], numeric: Container[type], *, has_options: bool
) -> Callable[P, T]:
    traces = _Traces(function, numeric, has_options)
    calls = traces.calls

    @functools.wraps(function)
    def call(*positional: P.args, **keywords: P.kwargs) -> Any:
        if current_trace():
            return function(*positional, **keywords)
        if not keywords:
            key, buffers, numbers = describe_call([], positional, numeric)
        elif has_options:
            key, buffers, numbers = describe_call([*keywords.items(), None], positional, numeric)
        else:
            arguments = (*positional, *keywords.values())
            key, buffers, numbers = describe_call([*keywords, None], arguments, numeric)
        try:
            repeat, assemble = calls[key]
        except (KeyError, TypeError):
            pass
        else:
            if (results := repeat(buffers, numbers)) is not None:
                return assemble(results) if assemble else results[0]
        return traces.call(positional, keywords, key)

    return call


class _Traces:
    def __init__(
        self, function: Callable[..., Any], numeric: Container[type], has_options: bool
    ) -> None:
        self.calls: dict[Hashable, _Prepared] = {}
        self._function, self._numeric, self._has_options = function, numeric, has_options
        self._name = getattr(function, "__name__", "the function").strip("_")
        self._compiled: dict[Hashable, tuple[Compiled, ...]] = {}

    def call(self, positional: Sequence[Any], keywords: Mapping[str, Any], key: Hashable) -> Any:
        """`key` was made without looking into containers."""
        leaves: list[Any] = []
        options = (
            {k: tuple(x) if type(x) is list else x for k, x in keywords.items()}
            if self._has_options
            else {}
        )
        structure = flatten((positional, {} if self._has_options else keywords), leaves)
        head = (structure, *options.items())
        operands = (*positional, *([] if options else keywords.values()))
        if any(flatten(x, []) for x in operands):
            key, buffers, numbers = describe_call([head], leaves, self._numeric)
            repeat, assemble = (
                self.calls.get(key, (None, None)) if _is_hashable(key) else (None, None)
            )
            if repeat and (results := repeat(buffers, numbers)) is not None:
                return assemble(results) if assemble else results[0]

        signature = Signature(self._name, leaves, self._numeric)
        sizes = signature.sizes
        compiled = self._traced(structure, options, signature, sizes)
        compiled.check_overlap(signature)
        assemble = compiled.assembler(sizes)
        if call := compiled.call(signature, sizes):
            results = call(signature.buffers, signature.numbers, is_checked=True)
            assert results is not None
            remember(self.calls, key, (call, assemble))
        else:
            results = compiled.run(signature, sizes)
        return assemble(results) if assemble else results[0]

    def _traced(
        self, structure: Structure, options: Mapping[str, Any], signature: Signature, sizes: Sizes
    ) -> Compiled:
        key = (structure, *options.items(), signature.key, is_checking())
        known = self._compiled.get(key, ()) if _is_hashable(key) else ()
        for compiled in known:
            if sizes[compiled.executable.guards]:
                return compiled

        def on_leaves(leaves: list[Any]) -> Any:
            positional, keywords = unflatten(structure, iter(leaves))
            return self._function(*positional, **keywords, **options)

        compiled = Compiled(self._name, on_leaves, signature)
        remember(self._compiled, key, (compiled, *known)[:_TRACES_KEPT])
        return compiled


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
