"""The built-in operators and the portable kernels, offered through the hooks like any others."""

from collections.abc import Iterator

from hal.core.device import Device
from hal.core.onnx_rule import OnnxRule
from hal.core.operator import Operator
from hal.core.problem import Candidate
from hal.kernels.portable import build_portable
from hal.ops import (
    convolution,
    elementwise,
    linear,
    movement,
    normalization,
    patches,
    pooling,
    reduction,
    views,
)
from hal.plugin.hooks import hookimpl

_FAMILIES = (
    convolution,
    elementwise,
    linear,
    movement,
    normalization,
    patches,
    pooling,
    reduction,
    views,
)


@hookimpl
def hal_operators() -> Iterator[type[Operator] | OnnxRule]:
    for value in (value for family in _FAMILIES for value in vars(family).values()):
        is_operator = isinstance(value, type) and issubclass(value, Operator)
        if isinstance(value, OnnxRule) or (is_operator and hasattr(value, "name")):
            yield value


@hookimpl
def hal_kernels(device: Device) -> Iterator[Candidate]:
    if device.prelude is not None:
        for name, operator in device.registry.operators.items():
            if operator.portable is not Operator.portable:
                yield Candidate(
                    operator=name, name="portable", priority=0, fuses=True, build=build_portable
                )
