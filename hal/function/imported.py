"""A function of an ONNX model, which compiles as it meets new shapes."""

from collections.abc import Mapping
from typing import Any

from hal.builder.constants import Constants
from hal.core import Device, Recorder, Tensor, UnrepeatableError
from hal.function.executor import Executor
from hal.lowering.fallback import Fallback
from hal.onnx.model import Model
from hal.onnx.pickling import PackedModel
from hal.plugin import selection
from hal.runtime.arguments import Feeds
from hal.tuned.winners import Winners


class Imported:
    takes_tensors = True

    def __init__(self, model: Model, device: Device, fallback: bool = False) -> None:
        self.model, self.device = model, device
        self._fallback = Fallback() if fallback else None
        self.placement = self._fallback.placement if self._fallback else {}
        self._constants = Constants(device, Winners(device))

    def executor(self, model: Model, caches: Mapping[str, int]) -> Executor:
        return Executor(model, self.device, self._fallback, self._constants, caches=caches)

    def traced(self, trace: Recorder, feeds: Feeds) -> dict[str, Tensor]:
        if self._fallback:
            raise UnrepeatableError(f"the model {self.model.name} may fall back to cpu")
        return trace.evaluate(self.model, self._constants, feeds)

    def __reduce__(self) -> tuple[Any, ...]:
        packed = PackedModel.of(self.model)
        return _unpickled, (packed, self.device.info.spec, self._fallback is not None)


def _unpickled(model: PackedModel, spec: str, fallback: bool) -> Imported:
    device = selection.device(spec)
    return Imported(model.unpack(device.registry.onnx_rules), device, fallback)
