"""Running a model on one device: node by node, and as the fused plan."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from hal.comparison.baseline import Baseline
from hal.comparison.layers import Layer, LayerPlan, layers_of
from hal.comparison.measurement import EXACT, Measurement, Side, distance, measure
from hal.comparison.rewrites import RewriteChecker
from hal.core.caching import cached_property
from hal.core.device import Device
from hal.core.dtypes import Array
from hal.core.errors import FileError
from hal.core.guard import Guard, blaming
from hal.core.symbol import Symbol
from hal.function.compiling import Signature, compile_model
from hal.function.executor import Executor
from hal.graph.constants import Constants
from hal.importer.model import Model
from hal.runtime.instance import Instance
from hal.terminal.progress import tracked
from hal.validation.expectation import Expectation, Values, expect

T = TypeVar("T")


class Runner:
    def __init__(
        self, model: Model, feeds: Mapping[str, Array], device: Device, *, progress: bool
    ) -> None:
        self.info, self._feeds, self._progress = device.info, feeds, progress
        self._queue, self._constants = device.queue(), Constants(device)
        with Guard(self.info.spec):
            signature, values = Signature.of(model, feeds), Executor(model, device).values(feeds)
            self._plain, executable = compile_model(model, signature, self._constants, values)
            self._plan = Instance(self._queue).bind(executable, signature.sizes)
            self.layers = list(layers_of(model, feeds, self._constants, values))

    @cached_property
    def outputs(self) -> dict[str, Array]:
        """What `evaluate` gives."""
        with Guard(self.info.spec):
            return self._plan.run(self._feeds)

    def record(self) -> Baseline:
        tensors, methods = dict(self._feeds), {}
        for layer in self._tracked(self.layers, "recording"):
            with self._guard(layer.node.label):
                plan = LayerPlan(layer, self._queue, self._constants)
                tensors |= plan.outputs_for(tensors)
            methods[layer.node.number] = plan.method
        return Baseline(
            device=self.info.spec,
            device_name=self.info.name,
            inputs=self._feeds,
            results={name: x for name, x in tensors.items() if name not in self._feeds},
            outputs=self.outputs,
            methods=methods,
        )

    def measure_nodes(self, baseline: Baseline) -> Iterator[Measurement]:
        """Each node runs on the baseline's inputs for its error, and on our own for the drift."""
        theirs, own = {**self._feeds, **baseline.results}, dict(self._feeds)
        _check_complete(baseline, self.layers, self._plan.graph.outputs)
        for layer in self._tracked(self.layers, "node by node"):
            with self._guard(layer.node.label):
                plan = LayerPlan(layer, self._queue, self._constants)
                ours = plan.outputs_for(theirs)
                own |= plan.outputs_for(own)
            method = baseline.methods[layer.node.number]
            reach = max(plan.method.error_reach, method.error_reach)
            for name, expected in layer.expected(theirs, reach).items():
                if ours[name].size:
                    yield measure(
                        [layer.node],
                        expected.scaled(plan.method.error_factor + method.error_factor),
                        Side(self.info.spec, plan.method.kernel, ours[name]),
                        Side(baseline.device, method.kernel, theirs[name]),
                        drift=distance(own[name], theirs[name]),
                    )

    def measure_plan(self) -> Iterator[Measurement]:
        """Each kernel of the real plan runs in its real buffers, on what those before it gave."""
        plan, replayed, values, spec = self._plan, self.outputs, Values(), self.info.spec
        for name, symbol in plan.graph.inputs.items():
            values[symbol] = self._feeds[name]
        pairs = list(zip(plan.graph.steps, plan.kernels, strict=True))
        for step, kernel in self._tracked(pairs, "the fused plan"):
            with self._guard(step.label):
                kernel.run(queue=self._queue)
                self._queue.synchronize()
            expectations = expect([step], values, step.outputs, kernel.error_reach)
            for symbol, expected in zip(step.outputs, expectations, strict=True):
                values[symbol] = actual = plan.tensor(symbol).numpy()
                if actual.size:
                    ours, exact = Side(spec, kernel.name, actual), expected.exact
                    scaled = expected.scaled(kernel.error_factor)
                    yield measure(step.nodes, scaled, ours, Side(EXACT, "float64", exact))
        for name, symbol in plan.graph.outputs.items():
            if symbol.size:
                stepwise = Side(spec, "one kernel at a time", values[symbol])
                same = Expectation(stepwise.values, np.zeros(symbol.shape))
                yield measure([], same, Side(spec, "the replay", replayed[name]), stepwise)

    def measure_rewrites(self) -> Iterator[Measurement]:
        """The device runs nothing here, but its plugins and its preferences shaped the graph."""
        plan = self._plan
        checker = RewriteChecker(plan.concrete.graph(self._plain), self._feeds, self.info.spec)
        steps = list(dict.fromkeys(step.whole or step for step in plan.graph.steps))
        for step in self._tracked(steps, "the rewrites"):
            with self._guard(step.label):
                measurements = list(checker.measure(step))
            yield from measurements

    @contextmanager
    def _guard(self, subject: str) -> Iterator[None]:
        with blaming(subject), Guard(self.info.spec):
            yield

    def _tracked(self, items: Sequence[T], stage: str) -> Iterator[T]:
        return tracked(items, lambda _: f"{self.info.spec}: {stage}", shown=self._progress)


def _check_complete(
    baseline: Baseline, layers: Sequence[Layer], outputs: Mapping[str, Symbol]
) -> None:
    needed = [(baseline.outputs, name, like) for name, like in outputs.items()]
    for layer in layers:
        if layer.node.number not in baseline.methods:
            raise FileError(f"the recording is damaged: it lacks {layer.node.label}")
        needed += [(baseline.results, name, like) for name, like in layer.graph.outputs.items()]
    for arrays, name, like in needed:
        if name not in arrays or arrays[name].shape != like.shape:
            raise FileError(f'the recording is damaged: it has no "{name}" of shape {like.shape}')
