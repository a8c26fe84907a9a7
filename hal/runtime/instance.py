"""What one caller needs to run executables: a queue, an arena, and plans bound to them."""

from collections import OrderedDict
from collections.abc import Hashable

from hal.core.expression import Sizes
from hal.core.queue import Queue
from hal.runtime.arena import Arena
from hal.runtime.executable import Executable
from hal.runtime.plan import Plan


class Instance:
    def __init__(self, queue: Queue) -> None:
        self.queue, self._arena = queue, Arena(queue)
        self.plans: OrderedDict[Hashable, Plan] = OrderedDict()
        """For its owner to keep recent ones in. They are dropped when a buffer moves."""

    def bind(self, executable: Executable, sizes: Sizes) -> Plan:
        chosen, memory = executable.specialization(sizes), executable.memory
        needs, labels = dict(enumerate(map(sizes.concrete, memory.sizes))), {}
        for (slot, nbytes), label in chosen.scratch.items():
            if sizes[nbytes] > needs.get(slot, -1):
                needs[slot], labels[slot] = sizes[nbytes], label
        if lacking := self._arena.lacking(needs):
            self.plans.clear()
            self._arena.grow(lacking, lambda slot: labels.get(slot) or memory.labels[slot])
        return Plan(executable, chosen, sizes, self._arena)
