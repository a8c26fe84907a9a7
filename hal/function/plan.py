"""A graph with memory and kernels on a device."""

from collections.abc import Mapping
from functools import partial
from typing import Self

from hal.core.block import Block
from hal.core.dtypes import Array
from hal.core.guard import Guard, blaming
from hal.core.kernel import Kernel, Recording
from hal.core.layout import Layout
from hal.core.operator import Operator
from hal.core.problem import Problem, Stage
from hal.core.queue import Queue
from hal.core.symbol import Symbol
from hal.core.tensor import Tensor
from hal.function.constants import Constants
from hal.function.fallback import Fallback
from hal.function.graph import Graph, Step
from hal.function.memory import Slot, assign_slots
from hal.function.model import Model
from hal.function.passes import optimize
from hal.function.threads import side_by_side
from hal.function.tracing import Lookup, no_values, trace


class Plan:
    """Runs one graph in buffers of its own, on a queue of its own, for one caller at a time."""

    def __init__(
        self, graph: Graph, queue: Queue, constants: Constants, fallback: Fallback | None = None
    ) -> None:
        self.graph = graph  # It keeps the folded constants alive.
        self.queue, device, tensor = queue, queue.device, self.tensor
        self._slots, self._constants = assign_slots(graph), constants
        self._blocks: dict[Slot, Block] = {}
        self._guard = Guard(device.info.spec)
        workspace: dict[tuple[Layout, ...], tuple[Tensor, ...]] = {}

        def pose(step: Step) -> Problem[Operator]:
            with blaming(step.label), self._guard:
                epilogue = tuple(
                    Stage(one.operator, tuple(None if x is None else tensor(x) for x in one.inputs))
                    for one in step.epilogue
                )
                inputs, outputs = tuple(map(tensor, step.inputs)), tuple(map(tensor, step.outputs))
            return Problem(step.operator, inputs, outputs, epilogue, workspace)

        def configure(step: Step, problem: Problem[Operator]) -> Kernel:
            with blaming(step.label):
                if fallback:
                    return fallback.configure(step.label, problem)
                return device.configure(problem)

        # Compilers run outside the GIL, so the plan's programs compile side by side.
        self.kernels = side_by_side([partial(configure, step, pose(step)) for step in graph.steps])
        self._inputs = {name: tensor(symbol) for name, symbol in graph.inputs.items()}
        self.outputs = {name: tensor(symbol) for name, symbol in graph.outputs.items()}
        for fed in self._inputs.values():
            fed.allocation.begin_write()
        self._uploaders = {
            name: device.uploader(fed, queue) if fed.layout.is_contiguous else fed.write
            for name, fed in self._inputs.items()
        }
        self._downloaders = {name: device.downloader(y, queue) for name, y in self.outputs.items()}
        self._recording = Recording(self.kernels, queue, [step.label for step in graph.steps])

    @classmethod
    def of(
        cls,
        model: Model,
        layouts: Mapping[str, Layout],
        queue: Queue,
        constants: Constants,
        only: str | None = None,
        values: Lookup = no_values,
        fallback: Fallback | None = None,
    ) -> Self:
        """The optimised plan of a model, or of one tensor in it, for inputs of these layouts."""
        graph = trace(model, layouts, constants, only, values)
        return cls(optimize(graph, constants, model.precision), queue, constants, fallback)

    def tensor(self, symbol: Symbol) -> Tensor:
        """Where a symbol lies. A step's result is overwritten once its last reader has run."""
        if (slot := self._slots.get(symbol.storage)) is None:
            return self._constants.tensor(symbol)
        if slot not in self._blocks:  # Not before it is needed, so that a failure has a node.
            self._blocks[slot] = self.queue.device.new_block(slot.nbytes)
        return Tensor(self._blocks[slot], symbol.layout)

    def start(self, feeds: Mapping[str, Array | Tensor]) -> None:
        """Enqueue a run, which overwrites `outputs`. The one before it must have finished."""
        for name, feed in feeds.items():
            with blaming(f'the input "{name}"'), self._guard:
                if isinstance(feed, Tensor):
                    feed.allocation.synchronize()
                    self.copy(feed, self._inputs[name])
                else:
                    self._uploaders[name](feed)
        self._recording.replay()
        for check in self.graph.checks:
            self.queue.synchronize()
            with blaming(check.label), self._guard:
                check.verify(self.tensor(check.symbol).numpy())

    def run(self, feeds: Mapping[str, Array | Tensor]) -> dict[str, Array]:
        """The outputs of a finished run, on the host."""
        self.start(feeds)
        self.queue.synchronize()
        return self.download()

    def download(self) -> dict[str, Array]:
        """Copies of `outputs` on the host, once the run has finished."""
        arrays = {}
        for name, download in self._downloaders.items():
            with blaming(f'the output "{name}"'), self._guard:
                arrays[name] = download()
        return arrays

    def copy(self, source: Tensor, target: Tensor | None = None) -> Tensor:
        """Enqueue a copy, by default into new memory."""
        kernel = self.queue.device.kernel("copy", source, out=target)
        kernel.run(queue=self.queue)
        return kernel.outputs[0]
