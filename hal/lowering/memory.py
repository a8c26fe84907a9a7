"""Sharing buffers between tensors whose lifetimes do not meet."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from hal.graph import Graph, Storage
from hal.symbolic.expression import hint
from hal.symbolic.extent import computed

_SLOTS_SEARCHED = 64  # All of them would take quadratic time on a very wide graph.


@dataclass(frozen=True)
class MemoryPlan:
    """The buffers of an arena are its slots, and are known by their numbers."""

    slots: dict[Storage, int]
    sizes: dict[int, int]
    """The bytes of each, which are those of its largest tensor."""
    labels: dict[int, str]
    """Who first needs each."""


def plan_memory(
    graph: Graph, placed: Mapping[Storage, int] | None = None, *, results_apart: bool = False
) -> MemoryPlan:
    """A slot for each input, table and result. Only the steps' own results are overwritten.

    `placed` has the slots that are given. With `results_apart`, no other tensor makes a result's
    slot larger.
    """
    last_use = {x.storage: step for step in graph.steps for x in (*step.outputs, *step.reads)}
    read = [*(x for step in graph.steps for x in step.reads), *graph.results]
    lasting = {x.storage: f'the input "{name}"' for name, x in graph.inputs.items()}
    lasting |= {x.storage: "a table" for x in read if x.storage.formula}
    lasting |= {y.storage: "a result" for y in graph.results if results_apart}
    slots = dict(placed or {})
    for storage in (*slots, *lasting, *(symbol.storage for symbol in graph.results)):
        last_use.pop(storage, None)
    labels = dict.fromkeys(slots.values(), "an earlier result")
    unused = (slot for slot in itertools.count() if slot not in labels)
    for storage, label in lasting.items():
        if storage not in slots:
            slots[storage] = next(unused)
        labels[slots[storage]] = label
    usual: defaultdict[int, int] = defaultdict(int)  # A slot's bytes at the present sizes.
    free: list[int] = []
    for step in graph.steps:
        for storage in (symbol.storage for symbol in step.outputs if symbol.storage not in slots):
            if not free:
                free.append(next(unused))
                labels[free[0]] = step.label
            slot = slots[storage] = _take(free, usual, nbytes := hint(storage.nbytes))
            usual[slot] = max(usual[slot], nbytes)
        for storage in dict.fromkeys(symbol.storage for symbol in (*step.outputs, *step.reads)):
            if storage in slots and last_use.get(storage) is step:
                free.append(slots[storage])

    held: dict[int, dict[int, None]] = {slot: {} for slot in labels}
    for storage, slot in slots.items():
        held[slot][storage.nbytes] = None
    return MemoryPlan(slots, {slot: _largest(list(one)) for slot, one in held.items()}, labels)


def _largest(sizes: list[int]) -> int:
    return computed(max, *sizes) if sizes[1:] else sizes[0]


def _take(free: list[int], sizes: dict[int, int], nbytes: int) -> int:
    """The slot that has to grow least. Among equals the last one freed, which is still in cache."""
    recent = range(len(free))[::-1][:_SLOTS_SEARCHED]
    return free.pop(min(recent, key=lambda place: max(nbytes - sizes[free[place]], 0)))
