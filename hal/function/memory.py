"""Sharing buffers between tensors whose lifetimes do not meet."""

from dataclasses import dataclass

from hal.core.symbol import Storage
from hal.function.graph import Graph

_SLOTS_SEARCHED = 64  # All of them would take quadratic time on a very wide graph.


@dataclass(eq=False)
class Slot:
    """A buffer, as large as the largest of its tenants."""

    nbytes: int = 0


def assign_slots(graph: Graph) -> dict[Storage, Slot]:
    """A slot for each input and each step's result. Inputs and outputs are never overwritten."""
    last_use = {x.storage: step for step in graph.steps for x in (*step.outputs, *step.reads)}
    for symbol in (*graph.inputs.values(), *graph.results):
        last_use.pop(symbol.storage, None)

    slots = {symbol.storage: Slot(symbol.storage.nbytes) for symbol in graph.inputs.values()}
    free: list[Slot] = []
    for step in graph.steps:
        for storage in (symbol.storage for symbol in step.outputs if symbol.storage not in slots):
            slot = slots[storage] = _take(free, storage.nbytes)
            slot.nbytes = max(slot.nbytes, storage.nbytes)
        for storage in dict.fromkeys(symbol.storage for symbol in (*step.outputs, *step.reads)):
            if storage in slots and last_use.get(storage) is step:
                free.append(slots[storage])
    return slots


def _take(free: list[Slot], nbytes: int) -> Slot:
    """The slot that has to grow least. Among equals the last one freed, which is still in cache."""
    if not free:
        return Slot()
    recent = range(len(free))[::-1][:_SLOTS_SEARCHED]
    return free.pop(min(recent, key=lambda place: max(nbytes - free[place].nbytes, 0)))
