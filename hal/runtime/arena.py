"""One caller's memory."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from hal.base import blaming
from hal.core import Allocation, Block, Queue
from hal.runtime.bytecode import Registers
from hal.runtime.executable import BORROWED, Executable, Need, Place
from hal.runtime.recording import Recording

_KEPT = 16  # Recordings of each executable.


@dataclass
class _Known:
    """What an arena keeps for one executable."""

    recordings: dict[tuple[int, ...], Recording] = field(default_factory=dict)
    placed: set[Recording] = field(default_factory=set)
    """The recordings whose addresses are up to date."""
    capacities: list[int] = field(default_factory=list)
    """Of the slot of each need. It is empty if it is out of date."""


class Arena:
    """A buffer for each slot, as large as any plan has needed it. One plan at a time runs in it."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.blocks: dict[int, Block] = {}
        self.borrowed: tuple[Block, ...] = ()
        """The blocks in the slots from `BORROWED` on."""
        self.occupant: object = None
        """The token of the plan that last wrote its tables here. Any other must write its own."""
        self._known: WeakKeyDictionary[Executable, _Known] = WeakKeyDictionary()

    def lacking(self, executable: Executable, registers: Registers) -> list[Need]:
        """The needs that are not met, with their bytes in place of the register."""
        known, sizes = self._known_of(executable), executable.slot_sizes(registers)
        if not known.capacities:
            blocks = (self.blocks.get(need.slot) for need in executable.needs)
            known.capacities = [block.size if block else -1 for block in blocks]
        if not any(map(operator.gt, sizes, known.capacities)):
            return []
        needs = zip(executable.needs, sizes, known.capacities, strict=True)
        return [need._replace(nbytes=nbytes) for need, nbytes, has in needs if nbytes > has]

    def grow(self, needs: Sequence[Need]) -> None:
        """No earlier plan can run afterwards."""
        device = self.queue.device
        for slot, nbytes, label in {one.slot: one for one in sorted(needs)}.values():
            self._forget_addresses()
            before = self.blocks[slot].size if slot in self.blocks else 0
            kept = self.blocks[slot].allocation if slot >= BORROWED else None
            self.blocks.pop(slot, None)
            # Sizes that creep up, as a decoder's do, would otherwise move at each step.
            ample = min(2 * nbytes if kept else before * 5 // 4, device.largest_buffer)
            with blaming(label):
                self.place(slot, block := device.new_block(max(nbytes, ample)))
            if kept and before:
                kept.synchronize()
                device.copy_from(device, kept.handle, 0, block.allocation.handle, before)

    def place(self, slot: int, block: Block) -> None:
        self._forget_addresses()
        block.allocation.begin_write()
        block.allocation.use_on(self.queue)
        self.blocks[slot] = block

    def borrow(self, blocks: tuple[Block, ...]) -> None:
        for slot, block in enumerate(blocks, start=BORROWED):
            self.place(slot, block)
        self.borrowed = blocks

    def lent_back(self, count: int) -> tuple[Block, ...]:
        """The borrowed blocks as they are now. It is the same tuple unless one has grown."""
        if len(self.borrowed) != count:
            self.borrowed = tuple(self.blocks[BORROWED + k] for k in range(count))
        return self.borrowed

    def recording(self, executable: Executable, registers: Registers) -> Recording:
        known, choice = self._known_of(executable), executable.conditions(registers)
        if (found := known.recordings.get(choice)) is None:
            if len(known.recordings) == _KEPT:
                known.placed.discard(known.recordings.pop(next(iter(known.recordings))))
            found = known.recordings[choice] = Recording(executable, registers, self.queue.device)
        if found not in known.placed:
            found.place(self.allocation)
            known.placed.add(found)
        return found

    def allocation(self, place: Place) -> Allocation:
        if isinstance(place, int):
            return self.blocks[place].allocation
        place.use_on(self.queue)
        return place

    def _known_of(self, executable: Executable) -> _Known:
        return self._known.get(executable) or self._known.setdefault(executable, _Known())

    def _forget_addresses(self) -> None:
        self.occupant, self.borrowed = None, ()
        for known in self._known.values():
            known.placed.clear()
            known.capacities = []
