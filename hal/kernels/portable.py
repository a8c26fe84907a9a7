"""Wrapping a portable body in an entry point that visits every point of a window."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hal.core.dtypes import is_float
from hal.core.errors import ArgumentError, UnsupportedError
from hal.core.kernel import Kernel
from hal.core.operator import Body
from hal.core.problem import Problem, Stage
from hal.core.tensor import Tensor
from hal.kernels.accessors import reader
from hal.kernels.binder import Binding
from hal.kernels.checking import Checker, is_checking
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.epilogue import POINT_PARAMETERS, argument, at_point, local, returning_to, stored
from hal.kernels.names import in_scope_of

ENTRY = "hal_portable"  # Never the user's name, which may be one of a language's built-ins.
_SHORT_LOOP, _CACHED_LOOPS = 3, range(16, 4096)


def build_portable(problem: Problem[Any]) -> Kernel:
    """The kernel of an operator's portable body."""
    if (body := problem.operator.portable(*problem.layouts)) is None:
        raise UnsupportedError(f"{problem.operator.name} has no portable body")
    return bind_body(body, problem.inputs, problem.outputs, epilogue=problem.epilogue)


def bind_body(
    body: Body,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    *,
    epilogue: Sequence[Stage] = (),
    setup: Sequence[Kernel] = (),
) -> Kernel:
    """The options are those of `SourceKernel`."""
    out = outputs[0]
    if body.index is None:
        inputs = [tensor.broadcast_to(out.shape) for tensor in inputs]
    named = dict(zip(body.inputs, inputs, strict=True))
    binding = Binding(
        inputs=named,
        outputs=dict(zip(body.outputs, outputs, strict=True)),
        scalars={**body.scalars, **fills(body, named)},
        constants=body.constants,
        may_narrow=True,
        member_prefix="hal_named_",
    )
    checker = None
    if body.index is not None and body.fill is None and is_checking():
        binding = (checker := Checker(binding)).binding
    order = loop_order(out) if out.device.info.is_gpu else _longer_last(loop_order(out), out.shape)
    compute = in_scope_of(body, *_point_function(body, binding, bool(epilogue), checker))
    text = "\n".join([*([checker.source] if checker else []), compute, *entry_point(order)])
    kernel = SourceKernel(Source(text, ENTRY), binding, epilogue=epilogue, loops=order, setup=setup)
    return checker.checked(kernel) if checker else kernel


def loop_order(out: Tensor) -> Sequence[int]:
    """That of the output's memory, with any last axes of one element moved to the front."""
    order = out.layout.order
    end = max((loop + 1 for loop, axis in enumerate(order) if out.shape[axis] > 1), default=0)
    return (*order[end:], *order[:end])


def _longer_last(order: Sequence[int], shape: Sequence[int]) -> Sequence[int]:
    """A processor would spend a very short last loop on starting it. No symbol is asked."""
    match [shape[axis] for axis in order[-2:]]:
        case [int(outer), int(inner)] if inner <= _SHORT_LOOP and outer in _CACHED_LOOPS:
            return (*order[:-2], order[-1], order[-2])
    return order


def fills(body: Body, inputs: Mapping[str, Tensor]) -> dict[str, np.generic]:
    """The fill value in each indexed input's own dtype."""
    if body.index is None or body.fill is None:
        return {}
    fills = {}
    for name, tensor in inputs.items():
        with np.errstate(all="ignore"):
            fills[f"{name}__fill"] = fill = np.array(body.fill).astype(tensor.dtype).flat[0]
        if not is_float(tensor.dtype) and fill != body.fill:
            raise ArgumentError(
                f"fill={body.fill} is not a value of {name}, a {tensor.dtype} tensor"
            )
    return fills


def shape_macros(binding: Binding) -> Iterator[str]:
    return (f"#define {x}_shape ({argument(binding, x)}.shape)" for x in binding.tensors)


def _point_function(
    body: Body, binding: Binding, has_epilogue: bool, checker: Checker | None
) -> Iterator[str]:
    rank = binding.outputs[body.outputs[0]].ndim
    yield f"#define HAL_RANK {rank}"
    yield from shape_macros(binding)
    for name in body.inputs if body.index is not None else ():
        yield from reader(binding, name, has_fill=body.fill is not None, checker=checker)

    yield f"HAL_FUNCTION void hal_compute({POINT_PARAMETERS}) {{"
    if body.index is None:
        for name in body.inputs:
            yield f"const {name}_value {name} = {at_point(binding, name)};"
    else:
        for axis, name in enumerate(body.index, start=rank - len(body.index)):
            yield f"const hal_index {name} = hal_point[{axis}];"
    yield from (local(binding, name) for name in (*body.scalars, *body.constants))
    yield from (f"{name}_value {name} = 0;" for name in body.outputs)
    yield returning_to("hal_body_end", body.source)
    if has_epilogue:
        yield f"hal_finish(hal_args, hal_point, {body.outputs[0]});"
    else:
        yield from (stored(binding, name, name) for name in body.outputs)
    yield "}"


def entry_point(order: Sequence[int]) -> Iterator[str]:
    counters = [f"hal_i{axis}" for axis in order] or ["hal_i0"]
    yield f"HAL_KERNEL({ENTRY}) {{"
    yield "const hal_arguments hal_args = HAL_ARGUMENTS;"
    yield from (f"HAL_FOR({loop}, {counter})" for loop, counter in enumerate(counters[:-1]))
    yield f"HAL_FOR_LAST({len(counters) - 1}, {counters[-1]}) {{"
    point = ", ".join(f"hal_i{axis}" for axis in range(len(counters)))
    yield f"const hal_index hal_point[] = {{{point}}};"
    yield "hal_compute(&hal_args, hal_point);"
    yield "}}"
