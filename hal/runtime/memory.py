"""Sharing buffers between tensors whose lifetimes do not meet."""

from collections import defaultdict
from dataclasses import dataclass

from hal.core.expression import hint
from hal.core.extent import computed
from hal.core.symbol import Storage
from hal.graph.graph import Graph

_SLOTS_SEARCHED = 64  # All of them would take quadratic time on a very wide graph.


@dataclass(frozen=True)
class MemoryPlan:
    """The buffers of an arena are its slots, and are known by their numbers."""

    slots: dict[Storage, int]
    sizes: list[int]
    """The bytes of each, which are those of its largest tenant."""
    labels: list[str]
    """Who first needs each."""


def plan_memory(graph: Graph, *, results_apart: bool = False) -> MemoryPlan:
    """A slot for each input, table and result. Only the steps' own results are overwritten.

    With `results_apart`, no other tensor makes a result's slot larger.
    """
    last_use = {x.storage: step for step in graph.steps for x in (*step.outputs, *step.reads)}
    read = [*(x for step in graph.steps for x in step.reads), *graph.results]
    lasting = {x.storage: f'the input "{name}"' for name, x in graph.inputs.items()}
    lasting |= {x.storage: "a table" for x in read if x.storage.formula}
    lasting |= {y.storage: "a result" for y in graph.results if results_apart}
    for storage in (*lasting, *(symbol.storage for symbol in graph.results)):
        last_use.pop(storage, None)

    slots, labels = {storage: k for k, storage in enumerate(lasting)}, list(lasting.values())
    usual: defaultdict[int, int] = defaultdict(int)  # A slot's bytes at the present sizes.
    free: list[int] = []
    for step in graph.steps:
        for storage in (symbol.storage for symbol in step.outputs if symbol.storage not in slots):
            if not free:
                free.append(len(labels))
                labels.append(step.label)
            slot = slots[storage] = _take(free, usual, nbytes := hint(storage.nbytes))
            usual[slot] = max(usual[slot], nbytes)
        for storage in dict.fromkeys(symbol.storage for symbol in (*step.outputs, *step.reads)):
            if storage in slots and last_use.get(storage) is step:
                free.append(slots[storage])

    tenants: list[dict[int, None]] = [{} for _ in labels]
    for storage, slot in slots.items():
        tenants[slot][storage.nbytes] = None
    return MemoryPlan(slots, [_largest(list(sizes)) for sizes in tenants], labels)


def _largest(sizes: list[int]) -> int:
    return computed(max, *sizes) if sizes[1:] else sizes[0]


def _take(free: list[int], sizes: dict[int, int], nbytes: int) -> int:
    """The slot that has to grow least. Among equals the last one freed, which is still in cache."""
    recent = range(len(free))[::-1][:_SLOTS_SEARCHED]
    return free.pop(min(recent, key=lambda place: max(nbytes - sizes[free[place]], 0)))
