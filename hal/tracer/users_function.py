"""A user's function under `hal.jit`, which may read and assign to more than its arguments."""

import logging
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from hal.base import HalError, Lock
from hal.core import UnrepeatableError
from hal.runtime.call import describe_call, remember
from hal.symbolic.disguise import calls_users_code
from hal.tracer import kinds
from hal.tracer.arguments import SYMBOLIC, Arguments
from hal.tracer.compiled import CompiledTrace
from hal.tracer.effects import Effects, Watch
from hal.tracer.shortcuts import Shortcuts
from hal.tracer.signature import TraceSignature, check_argument
from hal.tracer.surroundings import Surroundings
from hal.tracer.traces import MISSED, Traces, look_up
from hal.tracer.trees import flatten, has_container, unflatten

_TRACED_AT_FIRST_SIGHT = 8  # So many surroundings. Later ones must come twice.
_PATIENCE = 64  # After so many plain runs in a row, ever fewer calls try anything else.

_log = logging.getLogger("hal")


class UsersFunction(Traces):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        kinds.adopt_package_of(function)
        self.shortcuts = Shortcuts()
        self._obstacles: dict[Hashable, str] = {}
        """Why a trace was given up, by the hash of its surroundings."""
        self._seen: dict[Hashable, None] = {}
        self._last_values: Mapping[str, Any] = {}
        self._plain_runs, self._has_warned = 0, False
        self._lock = Lock()  # A trace changes the surroundings for a while.

    def call(self, positional: Sequence[Any], keywords: Mapping[str, Any], key: Hashable) -> Any:
        """`key` was made without looking into containers."""
        if has_container(positional) or has_container(keywords.values()):
            leaves: list[Any] = []
            structure = flatten((positional, keywords) if keywords else positional, leaves)
            head = [bool(keywords), structure]
            key, buffers, numbers = describe_call(head, leaves, SYMBOLIC, True)
            shortcut = look_up(self.shortcuts.known, key)
            if shortcut and (result := shortcut.attempt(buffers, numbers)) is not MISSED:
                return result
        arguments = Arguments((positional, keywords))
        with self._lock:
            shortcut = look_up(self.shortcuts.known, key)
            if shortcut and (result := shortcut.attempt_with_new_tensors(arguments)) is not MISSED:
                return result
            runs, self._plain_runs = self._plain_runs, 0
            if runs < _PATIENCE or not runs % (1 << runs.bit_length() - 4):
                try:
                    return self._through_a_trace(arguments, key)
                except UnrepeatableError as error:
                    self._warn(runs + 1, str(error))
            self._plain_runs = runs + 1
            return self.function(*positional, **keywords)

    def _through_a_trace(self, arguments: Arguments, shortcut: Hashable) -> Any:
        arguments, surroundings = self._walk(arguments)
        twins = arguments.twins(surroundings)
        given = [x if twins[k] is None else None for k, x in enumerate(arguments.given)]
        context = (arguments.structure, surroundings.key, twins)
        key, buffers, numbers = describe_call([context], [*given, *surroundings.tensors], SYMBOLIC)
        prepared = self.calls.get(key)
        if not prepared or (result := prepared.attempt(buffers, numbers)) is MISSED:
            signature = TraceSignature(self.name, given, SYMBOLIC, found=surroundings.tensors)
            trace = partial(self._trace, arguments, surroundings, signature, twins)
            result, prepared = self.run(key, context, signature, trace)

        (holders, objects), effects = arguments.assignable(), prepared.effects
        is_simple = not arguments.whole and all(twin is None for twin in twins)
        if is_simple and (not effects or effects.last_object < len(objects)):
            self.shortcuts.add(shortcut, arguments, surroundings, prepared)
        if not effects:
            return result
        holders, objects = [*holders, *surroundings.holders], [*objects, *surroundings.objects]
        return effects.repeat(holders, objects, result)

    def _walk(self, arguments: Arguments) -> tuple[Arguments, Surroundings]:
        """A container that the function can reach in two ways is handed to it as it is."""
        for root in (roots := arguments.roots()):
            check_argument(self.name, root)
        surroundings = Surroundings([self.function, *roots])
        if surroundings.obstacle:
            raise UnrepeatableError(surroundings.obstacle)
        counts = Counter(id(holder.owner) for holder in arguments.assignable()[0])
        if shared := {k for k, count in counts.items() if count > 1 or k in surroundings.positions}:
            return self._walk(Arguments(arguments.tree, {*arguments.whole, *shared}))
        return arguments, surroundings

    def _trace(
        self,
        arguments: Arguments,
        surroundings: Surroundings,
        signature: TraceSignature,
        twins: Sequence[int | None],
    ) -> CompiledTrace:
        digest = self._check_worth_a_trace(surroundings, signature)
        found: list[Effects | None] = []

        def on_leaves(leaves: list[Any]) -> Any:
            for position, twin in enumerate(twins):
                if twin is not None and twin >= 0:
                    leaves[position] = leaves[twin]
                elif leaves[position] is None:
                    leaves[position] = arguments.leaves[position]
            symbolic = Arguments(unflatten(arguments.structure, iter(leaves)), arguments.whole)
            holders, objects = symbolic.assignable()
            watch = Watch([*holders, *surroundings.holders], [*objects, *surroundings.objects])
            try:
                result = _called(self.function, *symbolic.tree)
            except HalError:
                raise
            except Exception as error:  # The plain function may do better, or else fail alike.
                raise UnrepeatableError("") from error
            finally:
                watch.undo()
            effects, returned = watch.effects(result)
            found.append(effects)
            return returned

        try:
            compiled = CompiledTrace(
                self.name, on_leaves, signature, is_exact=surroundings.calls_type
            )
        except UnrepeatableError as error:
            if str(error):
                remember(self._obstacles, digest, str(error))
            raise
        compiled.effects = found[0]
        for constant in surroundings.constants:  # The trace has a copy of it.
            weakref.finalize(constant, _forget_traces, weakref.ref(self)).atexit = False
        return compiled

    def _check_worth_a_trace(self, surroundings: Surroundings, signature: TraceSignature) -> int:
        """Gives a digest of what the trace would be fixed to."""
        fixed = [x.placement for x in surroundings.tensors]
        exact = (*signature.numbers, *signature.extents.values()) if surroundings.calls_type else ()
        digest, values = hash((surroundings.key, *fixed, *exact)), surroundings.plain_values
        if digest in self._obstacles:
            raise UnrepeatableError(self._obstacles[digest])
        is_new, before, self._last_values = digest not in self._seen, self._last_values, values
        remember(self._seen, digest, None)
        if is_new and len(self._seen) > _TRACED_AT_FIRST_SIGHT:
            changed = (name for name, x in values.items() if before.get(name, x) != x)
            culprit = next(changed, "something that it reads")
            raise UnrepeatableError(f"{culprit} keeps changing. Pass it as a float, or a tensor")
        return digest

    def _warn(self, plain_runs: int, cause: str) -> None:
        if plain_runs >= _PATIENCE and not self._has_warned:
            self._has_warned = True
            cause = cause or "its trace fails"
            _log.warning("hal.jit runs %s step by step, without fusion, since %s", self.name, cause)


@calls_users_code
def _called(function: Callable[..., Any], positional: Any, keywords: Any) -> Any:
    return function(*positional, **keywords)


def _forget_traces(reference: Callable[[], UsersFunction | None]) -> None:
    if function := reference():
        for cache in (function._traces, function.calls, function.shortcuts.known, function._seen):
            cache.clear()
