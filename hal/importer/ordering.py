"""An order in which a model's nodes can run. A file may list them in any."""

import heapq
from graphlib import CycleError, TopologicalSorter

from hal.core.errors import ModelError
from hal.importer.file import ModelFile

_MOST_NAMED = 10


def running_order(file: ModelFile) -> list[int]:
    """The nodes' numbers, in the file's own order as far as that can run."""
    nodes = file.proto.graph.node
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for number, node in enumerate(nodes):
        sorter.add(number, *(makers[name] for name in node.input if name in makers))
    try:
        sorter.prepare()
    except CycleError as error:
        labels = [label for label, _ in file.labelled_nodes()]
        cycle = [labels[number] for number in error.args[1]]
        if len(cycle) > _MOST_NAMED + 2:
            cycle[_MOST_NAMED:-1] = [f"{len(cycle) - _MOST_NAMED - 1:,} more nodes"]
        raise ModelError(f"the model has a cycle: {' -> '.join(cycle)}") from None
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order
