"""The launches that an executable chooses for some sizes, and the table of their arguments."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from hal.base import Array, Lock, cached_property
from hal.core import Allocation, Device, Queue
from hal.core.program import Arguments, Launch, Program, TableLaunch
from hal.core.window import unpacked
from hal.runtime.bytecode import Registers, gatherer
from hal.runtime.executable import Executable, Place


class Recording:
    """Serves all sizes that choose the same kernels. Those sizes change few words of the table.

    The table has each launch's window and values, and then the addresses of all their buffers.
    """

    def __init__(self, executable: Executable, registers: Registers, device: Device) -> None:
        chosen = [one for one in executable.commands if registers[one.condition]]
        self.host_steps = [one.step for one in chosen if one.program is None]
        """The steps that have no launches, and are configured for each set of sizes."""
        self._commands = commands = [one for one in chosen if one.program]
        parts = [executable.words[one.start : one.end] for one in commands]
        self.words = words = np.concatenate([executable.words[:0], *parts])

        self.buffers = buffers = [place for one in commands for place in one.buffers]
        self._uses: defaultdict[Place, list[int]] = defaultdict(list)
        """The words of the table that hold each buffer's address."""
        for word, place in enumerate(buffers, start=len(words)):
            self._uses[place].append(word)
        self._table = np.zeros(len(words) + len(buffers), np.int64)
        self._device, self._lock = device, Lock()

        self._launches: list[TableLaunch] = []
        at, addresses = 0, 8 * len(words)
        for _, _, program, start, window_end, end, own in commands:
            assert program
            middle, after = at + 8 * (window_end - start), at + 8 * (end - start)
            loaded = program if isinstance(program, Program) else program()
            self._launches.append((loaded, slice(at, middle), slice(middle, after), addresses))
            at, addresses = after, addresses + 8 * len(own)

        used = np.flatnonzero(np.bincount(words)).tolist()
        initial, constants = executable.bytecode.initial, np.zeros(len(registers), np.int64)
        varying = [register for register in used if initial[register] is None]
        constants[used] = [initial[register] or 0 for register in used]
        self._table[: len(words)] = constants[words]
        self._open = np.flatnonzero(np.isin(words, varying, kind="table") if varying else [])
        self._sources, self._gather = np.searchsorted(varying, words[self._open]), gatherer(varying)

    def record(self) -> Callable[[bytes, Queue], None] | None:
        """A function that runs the launches straight from a table, if the device has one."""
        return None if self.host_steps else self._device.record_template(self._launches)

    @cached_property
    def run(self) -> Callable[[bytes, Queue], None] | None:
        return self.record()

    def place(self, allocation: Callable[[Place], Allocation]) -> None:
        """Note the buffers' addresses, at first and whenever one has moved."""
        if self.run:
            addresses = {place: allocation(place).address for place in self._uses}
            self._table[len(self.words) :] = [addresses[place] for place in self.buffers]

    def redirected(self, table: bytes, arrays: Mapping[Place, Array]) -> bytes:
        """A table in which the host's arrays stand in for some places."""
        words = array("q", table)
        for place, lent in arrays.items():
            address = lent.ctypes.data
            for word in self._uses.get(place, ()):
                words[word] = address
        return words.tobytes()

    def table(self, registers: Registers) -> bytes:
        with self._lock:  # The calls of several threads may share a recording.
            self._table[self._open] = np.array(self._gather(registers), np.int64)[self._sources]
            return self._table.tobytes()

    def launches(
        self, table: bytes, allocation: Callable[[Place], Allocation]
    ) -> dict[int, list[Launch]]:
        """By step, for a device that cannot run them straight from the table."""

        def launch(number: int) -> Launch:
            program, window, values, _ = self._launches[number]
            handles = tuple(allocation(place).handle for place in self._commands[number].buffers)
            return Launch(program, unpacked(table[window]), Arguments(handles, table[values]))

        steps = itertools.groupby(range(len(self._commands)), lambda k: self._commands[k].step)
        return {step: list(map(launch, numbers)) for step, numbers in steps}
