"""Repeating a call's launches on other buffers and with other numbers.

Configuring a kernel takes far longer than many kernels run. So whatever users call remembers its
launches under a key, and a later call with that key only fills a table and enqueues them.
"""

import itertools
import struct
from collections.abc import Collection, Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hal.base import ErrorBoundary
from hal.core import Allocation, Block, Kernel, LaunchTemplate, Layout
from hal.core.doubt import Doubt
from hal.core.overlap import meeting
from hal.core.queue import BlockingQueue
from hal.core.tensor import Tensor, tensor_maker
from hal.runtime.arena import Arena
from hal.runtime.assembler import Assembler
from hal.runtime.bytecode import Registers
from hal.runtime.callee import Callee
from hal.runtime.executable import Executable
from hal.symbolic.scalar import number_variable

_CALLS_KEPT = 1024
_INTEGER = frozenset([int])


def describe_call(
    key: list[Any], arguments: Iterable[Any], numeric: Container[type] = (), by_id: bool = False
) -> tuple[Hashable, list[Allocation], list[Any]]:
    """A key that goes on from `key`, the distinct buffers, and the values of `numeric` types.

    With `by_id` the key keeps no object alive that a weak reference could watch, and is valid only
    while those live.
    """
    buffers, numbers = [], []
    for argument in arguments:
        if isinstance(argument, Tensor):
            key.append(argument.placement)
            buffers.append(argument.allocation)
        elif (kind := type(argument)) in numeric:
            key.append(kind)
            numbers.append(argument)
        elif by_id and kind.__weakrefoffset__:
            key += kind, id(argument)
        elif isinstance(argument, tuple) and not _INTEGER.issuperset(map(type, argument)):
            key.append([])  # No look-up then hashes a scalar tensor, which waits for the device.
        else:
            key.append((kind, argument))
    count = len(buffers)
    if count > 1 and (buffers[0] is buffers[1] if count == 2 else len({*buffers}) < count):
        positions = {buffer: k for k, buffer in enumerate(dict.fromkeys(buffers))}
        key += map(positions.get, buffers)
        buffers = list(positions)
    return tuple(key), buffers, numbers


def remember(cache: dict[Hashable, Any], key: Hashable, value: object) -> None:
    if len(cache) >= _CALLS_KEPT:
        cache.clear()
    with suppress(TypeError):  # An argument is a list, say.
        cache[key] = value


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """The memory that a call uses, by slot."""

    arguments: int
    """The number of the arguments' buffers, which have the first slots."""
    captured: Sequence[Allocation] = ()
    """The buffers of the next slots."""
    reads: Collection[int]
    """The slots that must be initialized."""
    writes: Collection[int] = ()
    bounds: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    """The bytes that the call touches, if two slots may be the same memory."""
    own: Mapping[int, int] = field(default_factory=dict)
    """The bytes of each buffer that a call allocates."""
    results: Sequence[tuple[int, Layout]] = ()
    scalars: Collection[int] = ()
    """The results that are scalars, by position."""
    errors: Sequence[str] = ()
    """The last results are flags, which say whether each of these has occurred."""


class Call:
    """A callee at one set of sizes. Any thread may repeat it, on the device's default queue."""

    def __init__(
        self,
        callee: Callee,
        registers: Registers,
        footprint: Footprint,
        extents: Sequence[int] = (),
    ) -> None:
        """`registers` are the bytecode's, for these extents and the first call's numbers."""
        device, recording = callee.device, callee.recording(registers)
        weights = [one for one in dict.fromkeys(recording.buffers) if not isinstance(one, int)]
        self._fixed, self._callee = [*footprint.captured, *weights], callee
        places = [*range(footprint.arguments + len(footprint.captured)), *weights, *footprint.own]
        self._at = at = {place: position for position, place in enumerate(places)}
        self._queue, self._boundary = device.default_queue, ErrorBoundary(device.info.spec)
        self._reads, self._writes = footprint.reads, footprint.writes
        self._bounds, self._errors = footprint.bounds, footprint.errors
        self._allocators = list(map(device.allocator, footprint.own.values()))
        self._results = [
            (at[slot], tensor_maker(device, layout, slot in footprint.own, k in footprint.scalars))
            for k, (slot, layout) in enumerate(footprint.results)
        ]
        self._recording, self._extents = recording, extents
        self._needs_plan = recording.host_steps or callee.executable.tables
        self._replay = None if self._needs_plan else recording.record()
        self._replay_at_once = isinstance(self._queue, BlockingQueue) and self._replay
        self._addressed = [at[place] for place in recording.buffers]
        self._words = recording.table(registers)[: 8 * len(recording.words)]
        self._pack = struct.Struct(f"={len(self._words)}s{len(self._addressed)}Q").pack
        self._pack_numbers = callee.packer(recording, self._words) or self._evaluated

    def __call__(
        self, arguments: list[Allocation], numbers: list[Any], is_checked: bool = False
    ) -> list[Tensor] | None:
        """The results, or None if a guard fails or the caller has to check the arguments.

        `is_checked` is for the first call, whose numbers the registers were made from.
        """
        buffers = arguments + self._fixed
        if self._bounds and not is_checked and self._may_overlap(buffers):
            return None
        try:
            words = self._pack_numbers(numbers) if numbers and not is_checked else self._words
        except OverflowError:  # The bytecode raises, or makes it infinite.
            words = self._evaluated(numbers)
        except struct.error:  # An integer needs another type.
            return None
        if words is None:
            return None
        doubts: tuple[Doubt, ...] = ()
        for position in self._reads:
            if not buffers[position].initialized:
                if not buffers[position].doubts:
                    buffers[position].begin_read()
                doubts += tuple(buffers[position].doubts)
        for allocate in self._allocators:
            buffers.append(allocate())
        for position in self._writes:
            buffers[position].begin_write()
        table: list[Any] = [words]
        for position in self._addressed:  # A comprehension would cost a call.
            table.append(buffers[position].address)
        if replay := self._replay_at_once:
            replay(self._pack(*table), self._queue)
        else:
            self._enqueue(self._pack(*table), buffers, numbers)
        results = []
        for position, make in self._results:
            results.append(make(buffers[position]))
        if doubts or self._errors:
            return self._in_doubt(results, [buffers[k] for k in self._writes], doubts)
        return results

    def _registers(self, numbers: list[Any]) -> Registers | None:
        return self._callee.executable.bytecode.run((*self._extents, *numbers), {})

    def _evaluated(self, numbers: list[Any]) -> bytes | None:
        registers = self._registers(numbers)
        if not registers or self._callee.recording(registers) is not self._recording:
            return None
        return self._recording.table(registers)  # `_pack` cuts its addresses off.

    def _in_doubt(
        self, results: list[Tensor], written: list[Allocation], inherited: Sequence[Doubt]
    ) -> list[Tensor]:
        count = len(results) - len(self._errors)
        doubts = [*inherited, *map(Doubt, results[count:], self._errors)]
        if isinstance(self._queue, BlockingQueue):  # The work is over already.
            for doubt in doubts:
                doubt.settle()
        else:
            for buffer in (*written, *(y.allocation for y in results[:count])):
                if buffer.writable:
                    buffer.put_in_doubt(doubts)
        return results[:count]

    def _enqueue(self, table: bytes, buffers: Sequence[Allocation], numbers: list[Any]) -> None:
        for buffer in buffers:
            buffer.use_on(self._queue)
        with self._boundary:
            if self._replay:
                self._replay(table, self._queue)
            elif self._needs_plan:
                self._start_plan(buffers, numbers)
            else:
                steps = self._recording.launches(table, lambda place: buffers[self._at[place]])
                for program, window, arguments in itertools.chain(*steps.values()):
                    program.launch(window, arguments, self._queue)

    def _start_plan(self, buffers: Sequence[Allocation], numbers: list[Any]) -> None:
        """Run the executable as a model's is run, in an arena of this call's buffers."""
        executable, arena = self._callee.executable, Arena(self._queue)
        registers = self._registers(numbers) or []
        for slot, nbytes, _ in sorted(executable.needs, key=lambda one: registers[one.nbytes]):
            arena.blocks[slot] = Block(buffers[self._at[slot]], 0, registers[nbytes])
        if executable.tables:  # The host writes them, to memory that queued work may still use.
            self._queue.synchronize()
        self._callee.plans(executable, registers, {}, arena).start({})

    def _may_overlap(self, buffers: Sequence[Allocation]) -> bool:
        spans = [(buffers[k], *bounds, k in self._writes) for k, bounds in self._bounds.items()]
        return bool(next(meeting(spans), None))


def bounds_by_slot(
    tensors: Iterable[tuple[int, Tensor]], arguments: int
) -> dict[int, tuple[int, int]]:
    """The value of `Footprint.bounds`. Arguments' buffers are apart, unless one is borrowed."""
    bounds: dict[int, tuple[int, int]] = {}
    may_alias = False
    for slot, tensor in tensors:
        (start, end), (low, high) = tensor.bounds, bounds.get(slot, tensor.bounds)
        bounds[slot] = (min(start, low), max(end, high))
        may_alias |= tensor.allocation.is_borrowed or slot >= arguments
    return bounds if may_alias else {}


def call_of(
    kernel: Kernel, buffers: list[Allocation], footprint: Footprint, numbers: Sequence[Any] = ()
) -> Call:
    """Repeats a configured kernel's launches. `buffers` has the present one of each slot."""
    code = Assembler(number_variable(k, float).source for k in range(len(numbers)))
    for launch in kernel.launches or ():
        if launch.window.size:
            code.launch(0, code.true, LaunchTemplate.of(launch, buffers.index))
    words, bytecode = np.array(code.words, np.int32), code.finish()
    executable = Executable(bytecode=bytecode, commands=code.commands, words=words, labels=())
    registers = bytecode.run(tuple(numbers), {})
    assert registers
    return Call(Callee(kernel.device, executable, len(numbers)), registers, footprint)
