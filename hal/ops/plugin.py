"""The built-in operators and the portable kernels, offered through the hooks like any others."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import partial

import hal.ops
from hal.core.device import Device
from hal.core.kernel import Kernel
from hal.core.onnx_rule import OnnxRule
from hal.core.operator import Operator
from hal.core.problem import Candidate, Problem
from hal.kernels.portable import build_portable
from hal.ops import control, subgraph
from hal.ops.kernel_operator import KernelOperator
from hal.plugin.hooks import hookimpl


@hookimpl
def hal_operators() -> Iterator[type[Operator] | OnnxRule]:
    """Whatever the families' files define, alone or in a list, and the standard's functions."""
    own = list(dict.fromkeys(defined()))
    taken = {one.op_type for one in own if isinstance(one, OnnxRule) and not one.domain}
    yield from own
    yield from (rule for rule in control.function_rules() if rule.op_type not in taken)


def defined() -> Iterator[type[Operator] | OnnxRule]:
    for family in pkgutil.iter_modules(hal.ops.__path__, "hal.ops."):
        for named in vars(importlib.import_module(family.name)).values():
            for value in named if isinstance(named, list) else [named]:
                is_operator = isinstance(value, type) and issubclass(value, Operator)
                if isinstance(value, OnnxRule) or (is_operator and _has_kernels(value)):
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
