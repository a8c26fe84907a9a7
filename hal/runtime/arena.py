"""One caller's memory."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from hal.core.block import Block
from hal.core.expression import Sizes
from hal.core.guard import blaming
from hal.core.pool import Allocation
from hal.core.program import Arguments, Launch
from hal.core.queue import Queue
from hal.runtime.lowering import Variant


class Arena:
    """A buffer for each slot, as large as any plan has needed it. One plan at a time runs in it."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.blocks: dict[int, Block] = {}
        self.occupant: object = None
        """Stands for the plan whose tables are in their slots."""
        self._capacities: dict[int, int] = {}
        self._buffers: WeakKeyDictionary[Variant, list[Arguments]] = WeakKeyDictionary()

    def lacking(self, needs: Mapping[int, int]) -> dict[int, int]:
        return {slot: n for slot, n in needs.items() if n > self._capacities.get(slot, -1)}

    def grow(self, needs: Mapping[int, int], label: Callable[[int], str]) -> None:
        """No earlier plan can run afterwards."""
        device, self.occupant = self.queue.device, None
        self._buffers.clear()
        for slot, nbytes in needs.items():
            # Sizes that creep up, as a decoder's do, would otherwise move at each step.
            ample = min(self._capacities.pop(slot, 0) * 5 // 4, device.largest_buffer)
            self.blocks.pop(slot, None)
            with blaming(label(slot)):
                self.blocks[slot] = block = device.new_block(max(nbytes, ample))
            block.allocation.begin_write()
            block.allocation.use_on(self.queue)
            self._capacities[slot] = block.size

    def launches(self, variant: Variant, sizes: Sizes) -> list[Launch]:
        templates, launches = variant.launches or (), []
        if (placed := self._buffers.get(variant)) is None:
            placed = [Arguments(tuple(map(self._handle, one.buffers)), b"") for one in templates]
            self._buffers[variant] = placed
        for (program, window, values, _), like in zip(templates, placed, strict=True):
            arguments = Arguments(like.buffers, sizes[values], cache=like.cache)
            launches.append(Launch(program, sizes[window], arguments))
        return launches

    def _handle(self, place: int | Allocation) -> Any:
        if isinstance(place, int):
            return self.blocks[place].allocation.handle
        place.use_on(self.queue)
        return place.handle
