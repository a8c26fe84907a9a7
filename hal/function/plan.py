"""A graph with memory and kernels on a device."""

from collections.abc import Mapping
from functools import partial
from typing import Self

from hal.core.dtypes import Array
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
from hal.function.memory import assign_slots
from hal.function.model import Model
from hal.function.passes import optimize
from hal.function.threads import side_by_side
from hal.function.tracing import Lookup, blaming, no_values, trace


class Plan:
    """Runs one graph in buffers of its own, on a queue of its own, for one caller at a time."""

    def __init__(
        self, graph: Graph, queue: Queue, constants: Constants, fallback: Fallback | None = None
    ) -> None:
        self.graph = graph  # It keeps the folded constants alive.
        self.queue, device, tensor = queue, queue.device, self.tensor
        slots = assign_slots(graph)
        blocks = {slot: device.new_block(slot.nbytes) for slot in dict.fromkeys(slots.values())}
        self._blocks = {storage: blocks[slot] for storage, slot in slots.items()}
        self._constants = constants
        workspace: dict[tuple[Layout, ...], tuple[Tensor, ...]] = {}

        def pose(step: Step) -> Problem[Operator]:
            epilogue = tuple(
                Stage(stage.operator, tuple(None if x is None else tensor(x) for x in stage.inputs))
                for stage in step.epilogue
            )
            inputs, outputs = tuple(map(tensor, step.inputs)), tuple(map(tensor, step.outputs))
            return Problem(step.operator, inputs, outputs, epilogue, workspace)

        def configure(step: Step, problem: Problem[Operator]) -> Kernel:
            with blaming(step.label):
                if fallback:
                    return fallback.configure(step.label, problem)
                return device.configure(problem)

        self._inputs = {name: tensor(symbol) for name, symbol in graph.inputs.items()}
        self.outputs = {name: tensor(symbol) for name, symbol in graph.outputs.items()}
        # Compilers run outside the GIL, so the plan's programs compile side by side.
        self.kernels = side_by_side([partial(configure, step, pose(step)) for step in graph.steps])
        for fed in self._inputs.values():
            fed.allocation.begin_write()
        self._uploaders = {
            name: device.uploader(fed, queue) if fed.layout.is_contiguous else fed.write
            for name, fed in self._inputs.items()
        }
        self._downloaders = {name: device.downloader(y, queue) for name, y in self.outputs.items()}
        self._recording = Recording(self.kernels, self.queue)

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
        if symbol.storage in self._blocks:
            return Tensor(self._blocks[symbol.storage], symbol.layout)
        return self._constants.tensor(symbol)

    def start(self, feeds: Mapping[str, Array | Tensor]) -> None:
        """Enqueue a run, which overwrites `outputs`. The one before it must have finished."""
        for name, feed in feeds.items():
            if isinstance(feed, Tensor):
                feed.allocation.synchronize()
                self.copy(feed, self._inputs[name])
            else:
                self._uploaders[name](feed)
        self._recording.replay()
        for check in self.graph.checks:
            self.queue.synchronize()
            with blaming(check.label):
                check.verify(self.tensor(check.symbol).numpy())

    def run(self, feeds: Mapping[str, Array | Tensor]) -> dict[str, Array]:
        """The outputs of a finished run, on the host."""
        self.start(feeds)
        self.queue.synchronize()
        return self.download()

    def download(self) -> dict[str, Array]:
        """Copies of `outputs` on the host, once the run has finished."""
        return {name: download() for name, download in self._downloaders.items()}

    def copy(self, source: Tensor, target: Tensor | None = None) -> Tensor:
        """Enqueue a copy, by default into new memory."""
        kernel = self.queue.device.kernel("copy", source, out=target)
        kernel.run(queue=self.queue)
        return kernel.outputs[0]
