"""Steps that run on the processor because their device has no kernel, if the caller allows it."""

import logging

from hal.base import UnsupportedError
from hal.core import Device, Kernel, Operator, Problem, Queue, Tensor, Window
from hal.plugin import selection

_log = logging.getLogger("hal")


class Fallback:
    def __init__(self) -> None:
        self.placement: dict[str, str] = {}
        """For the label of each step that was moved, the spec of the device that took it."""

    def configure(self, label: str, problem: Problem[Operator]) -> Kernel:
        try:
            return problem.device.configure(problem)
        except UnsupportedError as refusal:
            if (host := selection.device("cpu")) is problem.device:
                raise
            kernel = _Elsewhere(problem, host)
            if label not in self.placement:
                self.placement[label] = host.info.spec
                _log.warning("%r runs on %s: %s", label, host.info.spec, refusal)
            return kernel


class _Elsewhere(Kernel):
    """Copies what it reads to another device, runs there, and copies the results back."""

    def __init__(self, problem: Problem[Operator], host: Device) -> None:
        self._arrivals: list[tuple[Tensor, Tensor]] = []

        def twin(x: Tensor) -> Tensor:
            if x.is_frozen:
                return x.derive(host, lambda: x.to(host))
            self._arrivals.append((x, copy := host.empty(x.shape, x.dtype)))
            return copy

        inputs = tuple(map(twin, problem.inputs))
        epilogue = tuple(stage.through(twin) for stage in problem.epilogue)
        outputs = tuple(host.empty(y.shape, y.dtype) for y in problem.outputs)
        self._kernel = host.configure(Problem(problem.operator, inputs, outputs, epilogue))
        super().__init__([x for x, _ in self._arrivals], problem.outputs, is_parallelisable=False)

    def enqueue(self, window: Window, queue: Queue) -> None:
        for x, copy in self._arrivals:
            copy.write(x.numpy())
        self._kernel.run()
        for y, result in zip(self.outputs, self._kernel.outputs, strict=True):
            y.write(result.numpy())
            y.allocation.synchronize()  # A write with gaps is a kernel on the default queue.
