"""One caller's memory."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from hal.core.block import Block
from hal.core.guard import blaming
from hal.core.pool import Allocation
from hal.core.program import Arguments, Launch, Replay
from hal.core.queue import Queue
from hal.core.window import unpacked
from hal.runtime.lowering import LaunchTemplate
from hal.runtime.specialization import Specialization


class Arena:
    """A buffer for each slot, as large as any plan has needed it. One plan at a time runs in it."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.blocks: dict[int, Block] = {}
        self.occupant: object = None
        """Stands for the plan whose tables are in their slots."""
        self._recorders: WeakKeyDictionary[Specialization, Callable[[bytes], Replay] | None]
        self._recorders = WeakKeyDictionary()

    def lacking(self, needs: Mapping[int, int]) -> dict[int, int]:
        blocks = self.blocks
        return {slot: n for slot, n in needs.items() if slot not in blocks or n > blocks[slot].size}

    def grow(self, needs: Mapping[int, int], label: Callable[[int], str]) -> None:
        """No earlier plan can run afterwards."""
        device, self.occupant = self.queue.device, None
        self._recorders.clear()
        for slot, nbytes in needs.items():
            before = self.blocks.pop(slot).size if slot in self.blocks else 0
            # Sizes that creep up, as a decoder's do, would otherwise move at each step.
            ample = min(before * 5 // 4, device.largest_buffer)
            with blaming(label(slot)):
                block = device.new_block(max(nbytes, ample))
            block.allocation.begin_write()
            block.allocation.use_on(self.queue)
            self.blocks[slot] = block

    def launches(self, chosen: Specialization, table: bytes) -> list[list[Launch]]:
        """Of each step."""

        def launch(template: LaunchTemplate, window: slice, values: slice) -> Launch:
            arguments = Arguments(tuple(map(self._handle, template.buffers)), table[values])
            return Launch(template.program, window_of(table[window]), arguments)

        window_of = functools.cache(unpacked)
        return [list(itertools.starmap(launch, own)) for own in chosen.launches]

    def recorder(self, chosen: Specialization) -> Callable[[bytes], Replay] | None:
        """What makes a replay of all launches from their table, if the device has such a thing."""
        if chosen not in self._recorders and not chosen.pending:
            launches = [
                (template.program, window, values, tuple(map(self._handle, template.buffers)))
                for template, window, values in itertools.chain(*chosen.launches)
            ]
            self._recorders[chosen] = self.queue.device.record_template(launches)
        return self._recorders.get(chosen)

    def _handle(self, place: int | Allocation) -> Any:
        if isinstance(place, int):
            return self.blocks[place].allocation.handle
        place.use_on(self.queue)
        return place.handle
