"""From an operator's name to the kernel that runs it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hal.base import BFLOAT16, ArgumentError, ErrorBoundary, UnsupportedError
from hal.core.kernel import Idle, Kernel, Passes
from hal.core.operator import Operator
from hal.core.pool import Placeholder
from hal.core.problem import Candidate, KernelOperator, Problem, check_tensors
from hal.core.tensor import Tensor

if TYPE_CHECKING:
    from hal.core.device import Device


class NeedsTensors(Exception):  # noqa: N818
    """A problem has placeholders, and a candidate that might be chosen cannot take them."""


class SelfBuilt(KernelOperator):
    """An operator that no plugin knows, and that has one kernel for all devices."""


def make_problem(
    device: Device,
    name: str,
    inputs: Sequence[Tensor | None],
    out: Tensor | Sequence[Tensor] | None,
    options: Mapping[str, Any],
) -> Problem[Operator]:
    """The problem that `Device.kernel` was asked for, with its outputs allocated if need be."""
    operator = make_operator(device, name, options)
    given = tuple(tensor for tensor in inputs if tensor is not None)
    check_tensors(name, device, *inputs[: len(given)])
    if out is None:
        with ErrorBoundary(device.info.spec, name):
            layouts = operator.output_layouts([tensor.layout for tensor in given])
        out = [device.new_tensor(layout) for layout in layouts]
    return Problem(operator, given, tuple(out) if isinstance(out, Sequence) else (out,))


def build(problem: Problem[Operator], algorithm: str | None) -> Kernel:
    """The kernel of the best candidate that takes a checked problem."""
    if isinstance(problem.operator, SelfBuilt):
        return problem.operator.build(problem)
    return build_first(problem, _candidates(problem, algorithm))


def build_preferring(problem: Problem[Operator], preferred: Sequence[Candidate]) -> Kernel:
    """Build a problem's kernel, trying the `preferred` candidates before all others."""
    for candidate in preferred:
        _check_takes_placeholders(candidate, problem)
    return build_first(problem, itertools.chain(preferred, _candidates(problem, None)))


def build_first(problem: Problem[Operator], candidates: Iterable[Candidate]) -> Kernel:
    """The kernel of the first of these candidates that takes a checked problem."""
    name, reasons = problem.operator.name, []
    for candidate in candidates:
        try:
            if (reason := _reason_against(candidate, problem)) is None:
                kernel = _build_with(candidate, problem)
                kernel.name = f"{name}.{candidate.name}"
                kernel.border_size = problem.operator.border(*problem.layouts)
                kernel.error_factor = candidate.error_factor
                kernel.error_reach = candidate.error_reach
                return kernel
        except UnsupportedError as error:  # Some limits show only once a kernel is compiled.
            reason = str(error)
        reasons.append(f"; {candidate.name} declines: {reason}")
    raise UnsupportedError(f"{problem.device.info.spec} has no kernel for {name}{''.join(reasons)}")


def _reason_against(candidate: Candidate, problem: Problem[Operator]) -> str | None:
    tensors = () if candidate.takes_bfloat16 else (*problem.inputs, *problem.outputs)
    if any(x.dtype == BFLOAT16 for x in tensors):
        return "it does not take bfloat16"
    reason = candidate.declines(problem)
    return candidate.distrusts(problem) if reason is None and candidate.distrusts else reason


def _build_with(candidate: Candidate, problem: Problem[Operator]) -> Kernel:
    if not any(output.size for output in problem.outputs):
        return Idle(problem.inputs, problem.outputs)
    if candidate.fuses or not problem.epilogue:
        return candidate.build(problem)
    stages = [
        build(Problem(stage.operator, stage.applied_to(problem.out), problem.outputs), None)
        for stage in problem.epilogue
    ]
    return Passes([candidate.build(replace(problem, epilogue=())), *stages], problem.outputs)


def make_operator(device: Device, name: str, options: Mapping[str, Any]) -> Operator:
    operators = device.registry.operators
    if name not in operators:
        raise ArgumentError(f"there is no operator {name!r}; use {', '.join(sorted(operators))}")
    for option in fields(operators[name]):
        value = options.get(option.name, False)
        if isinstance(option.default, bool) and not isinstance(value, int | np.bool_):
            raise ArgumentError(f"{option.name} of {name} is True or False, not {value!r}")
    try:
        return operators[name](**options)
    except TypeError as error:
        known = ", ".join(option.name for option in fields(operators[name])) or "none"
        raise ArgumentError(f"{error}; the options of {name} are: {known}") from None


def _candidates(problem: Problem[Operator], algorithm: str | None) -> Iterator[Candidate]:
    """The candidates, suitable ones first. They are asked lazily, since asking may add a guard."""
    name, spec = problem.operator.name, problem.device.info.spec
    offered = [candidate for candidate in problem.device.candidates if candidate.operator == name]
    asked = [one for one in offered if algorithm in (None, one.algorithm, one.name)]
    if offered and not asked:
        known = sorted({label for one in offered for label in (one.algorithm, one.name)})
        raise ArgumentError(
            f"{name} has no algorithm {algorithm!r} on {spec}; use {', '.join(known)}"
        )
    unsuited = []
    for candidate in asked:
        _check_takes_placeholders(candidate, problem)
        if candidate.suits(problem):
            yield candidate
        else:
            unsuited.append(candidate)
    yield from unsuited


def _check_takes_placeholders(candidate: Candidate, problem: Problem[Operator]) -> None:
    if not candidate.symbolic and isinstance(problem.out.allocation, Placeholder):
        raise NeedsTensors
