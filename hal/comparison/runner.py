"""Running a model on one device: node by node, and as the fused plan."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from hal.base import Array, FileError, cached_property
from hal.comparison.baseline import Baseline
from hal.comparison.layers import Layer, Layers, Lookup
from hal.comparison.measurement import Measurement, Side, distance, measure
from hal.comparison.steps import from_each_segment, measure_segment
from hal.core import Device
from hal.function.executor import Executor
from hal.onnx.model import Model
from hal.runtime.arguments import Shaped
from hal.terminal.status import tracked


class Runner:
    def __init__(
        self, model: Model, feeds: Mapping[str, Array], device: Device, *, progress: bool
    ) -> None:
        self.info, self._feeds, self._progress = device.info, feeds, progress
        self._model, self._executor = model, Executor(model, device, keeps_plain=True)
        self._queue, self._constants = device.queue(), self._executor.constants
        self._executor.first_segment(feeds)
        self.layers: Sequence[Layer] = ()

    @cached_property
    def outputs(self) -> dict[str, Array]:
        """What `evaluate` gives."""
        with self._executor.evaluation(self._feeds) as plan:
            plan.queue.synchronize()
            return plan.download()

    def record(self) -> Baseline:
        # Few models need this further evaluation, so it waits until it is asked for.
        computed = cache(partial(self._executor.values, self._feeds, self._model.computed))
        given = self._take_apart(lambda name: computed().get(name, self._feeds.get(name)))
        tensors, methods = {**self._feeds, **given}, {}
        for layer in tracked(self.layers, f"{self.info.spec}: recording", shown=self._progress):
            method, (results,) = layer.run(self._queue, self._constants, tensors)
            methods[layer.node.number] = method
            tensors |= results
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
        theirs = {**self._feeds, **baseline.results}
        own = {**self._feeds, **self._take_apart(theirs.get)}
        self._check_complete(baseline)
        for layer in tracked(self.layers, f"{self.info.spec}: node by node", shown=self._progress):
            used, (ours, drifted) = layer.run(self._queue, self._constants, theirs, own)
            own |= drifted
            method = baseline.methods[layer.node.number]
            reach = max(used.error_reach, method.error_reach)
            for name, expected in layer.expected(theirs, reach).items():
                if ours[name].size:
                    yield measure(
                        [layer.node],
                        expected.scaled(used.error_factor + method.error_factor),
                        Side(self.info.spec, used.kernel, ours[name]),
                        Side(baseline.device, method.kernel, theirs[name]),
                        drift=distance(own[name], theirs[name]),
                    )

    def measure_plans(self) -> list[Measurement]:
        """Measure the kernels and rewrites of each segment, on its first run."""
        visit = partial(measure_segment, progress=self._progress)
        return from_each_segment(self._executor, self._feeds, (), visit)

    def _take_apart(self, lookup: Lookup) -> dict[str, Array]:
        found = Layers(self._model, self._feeds, self._constants, lookup)
        self.layers = found.layers
        return found.given

    def _check_complete(self, baseline: Baseline) -> None:
        _check_shapes(baseline.outputs, self.outputs)
        for layer in self.layers:
            if layer.node.number not in baseline.methods:
                raise FileError(f"the recording is damaged: it lacks {layer.node.label}")
            _check_shapes(baseline.results, layer.graph.outputs)


def _check_shapes(recorded: Mapping[str, Array], needed: Mapping[str, Shaped]) -> None:
    for name, like in needed.items():
        if name not in recorded or recorded[name].shape != like.shape:
            raise FileError(f'the recording is damaged: it has no "{name}" of shape {like.shape}')
