"""The built-in operators and the portable kernels, offered through the hooks like any others."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import partial
from types import ModuleType

import hal.ops
from hal.core import Candidate, Device, Kernel, KernelOperator, Operator, Problem
from hal.graph import OnnxRule
from hal.kernels.portable import build_portable
from hal.ops import subgraph
from hal.plugin.hooks import hookimpl


@hookimpl
def hal_operators() -> list[type[Operator]]:
    found = (one for one in defined_in(hal.ops) if isinstance(one, type))
    return list(filter(_has_kernels, dict.fromkeys(found)))


def defined_in(package: ModuleType) -> Iterator[type[Operator] | OnnxRule]:
    """The operators and ONNX rules that a package's files define, alone or in a list."""
    for family in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        for named in vars(importlib.import_module(family.name)).values():
            for value in named if isinstance(named, list) else [named]:
                is_operator = isinstance(value, type) and issubclass(value, Operator)
                if is_operator or isinstance(value, OnnxRule):
                    yield value


def _has_kernels(operator: type[Operator]) -> bool:
    return hasattr(operator, "name") and operator is not subgraph.View


@hookimpl
def hal_kernels(device: Device) -> Iterator[Candidate]:
    portable = partial(Candidate, name="portable", priority=0, symbolic=True, takes_bfloat16=True)
    if device.prelude is not None:
        for name, operator in device.registry.operators.items():
            if operator.portable is not Operator.portable:
                yield portable(operator=name, fuses=True, build=build_portable)
            elif issubclass(operator, KernelOperator):
                yield portable(operator=name, build=_build)


def _build(problem: Problem[KernelOperator]) -> Kernel:
    kernel = problem.operator.build(problem)
    kernel.inputs = problem.inputs  # Of other memory it reads only what it has written.
    return kernel
