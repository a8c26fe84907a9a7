"""Functions that are traced once, and from then on only repeat their launches."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from hal.base import ArgumentError
from hal.core import Tensor, current_trace
from hal.runtime.call import describe_call
from hal.symbolic.disguise import calls_users_code
from hal.symbolic.scalar import NUMBERS
from hal.tracer.arguments import SYMBOLIC
from hal.tracer.traces import Operation
from hal.tracer.users_function import UsersFunction

P = ParamSpec("P")
T = TypeVar("T")


def jit(function: Callable[P, T]) -> Callable[P, T]:
    """Trace a function of tensors into one graph, which is fused and then replayed in one call.

    It may use `hal.array`, `hal.ops` and your kernels, and may write to its arguments. Tensors may
    come and go in tuples, lists and dicts. New sizes, floats and NumPy scalars among the arguments
    need no new trace. A change in anything else that it reads does, and its assignments are
    repeated, so it gives what the plain function gives. It prints only while it is traced.
    """
    if not callable(function):
        raise ArgumentError(f"jit takes a function, not {function!r:.60}")
    traces = UsersFunction(function)
    shortcuts = traces.shortcuts.known

    @functools.wraps(function)
    @calls_users_code
    def call(*positional: P.args, **keywords: P.kwargs) -> Any:
        if current_trace():
            return function(*positional, **keywords)
        if keywords:
            arguments = (*positional, *keywords.values())
            key, buffers, numbers = describe_call([*keywords, None], arguments, SYMBOLIC, True)
        else:
            key, buffers, numbers = describe_call([], positional, SYMBOLIC, True)
        try:  # As `Shortcut.attempt`, which would cost three calls.
            checks, found, is_apart, repeat, assemble = shortcuts[key].unchanged
            for look_up, argument, expected in checks:
                if look_up(argument) is not expected:
                    raise KeyError
        except (KeyError, TypeError, ValueError, ReferenceError):
            pass
        else:
            if not found:
                results = repeat(buffers, numbers)
            else:
                results = repeat(buffers + found, numbers) if is_apart(buffers) else None
            if results is not None:
                return assemble(results) if assemble else results[0]
        return traces.call(positional, keywords, key)

    return call


def eager(function: Callable[P, T]) -> Callable[P, T]:
    """`jit` for one operation. Its operands are positional, and its keywords are options."""

    @functools.wraps(function)
    def traced(*positional: P.args, **keywords: P.kwargs) -> Any:
        result = function(*positional, **keywords)
        if isinstance(result, Tensor) and not result.ndim:
            result._is_scalar = True  # As in NumPy.
        return result

    traces = Operation(traced)
    calls = traces.calls

    @functools.wraps(function)
    def call(*positional: P.args, **keywords: P.kwargs) -> Any:
        if current_trace():
            return traced(*positional, **keywords)
        head = [*keywords.items(), None] if keywords else []
        key, buffers, numbers = describe_call(head, positional, NUMBERS)
        try:
            repeat, assemble, _ = calls[key]
        except (KeyError, TypeError):
            pass
        else:
            if (results := repeat(buffers, numbers)) is not None:
                return assemble(results) if assemble else results[0]
        return traces.call(positional, keywords, key)

    return call
