"""Wrapping a portable body in an entry point that visits every point of a window."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hal.core.errors import ArgumentError, UnsupportedError
from hal.core.kernel import Kernel
from hal.core.operator import Body
from hal.core.problem import Problem, Stage
from hal.core.tensor import Tensor
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.epilogue import POINT_PARAMETERS, argument, at_point, local, returning_to, stored
from hal.kernels.names import in_scope_of

_ENTRY = "hal_portable"  # Never the user's name, which may be one of a language's built-ins.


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
    may_narrow: bool = True,
    has_fractions: bool = False,
) -> Kernel:
    """The options are those of `SourceKernel` and `Binding`."""
    out = outputs[0]
    if body.index is None:
        inputs = [tensor.broadcast_to(out.shape) for tensor in inputs]
    named = dict(zip(body.inputs, inputs, strict=True))
    binding = Binding(
        inputs=named,
        outputs=dict(zip(body.outputs, outputs, strict=True)),
        scalars={**body.scalars, **_fills(body, named)},
        constants=body.constants,
        may_narrow=may_narrow,
        has_fractions=has_fractions,
        member_prefix="hal_named_",
    )
    order = loop_order(out)
    compute = in_scope_of(body, *_point_function(body, binding, bool(epilogue)))
    text = "\n".join([compute, *_entry_point(order)])
    return SourceKernel(Source(text, _ENTRY), binding, epilogue=epilogue, loops=order, setup=setup)


def loop_order(out: Tensor) -> Sequence[int]:
    """That of the output's memory, with any last axes of one element moved to the front."""
    order = out.layout.order
    end = max((loop + 1 for loop, axis in enumerate(order) if out.shape[axis] > 1), default=0)
    return (*order[end:], *order[:end])


def _fills(body: Body, inputs: dict[str, Tensor]) -> dict[str, np.generic]:
    """The fill value in each indexed input's own dtype."""
    if body.index is None or body.fill is None:
        return {}
    fills = {}
    for name, tensor in inputs.items():
        with np.errstate(all="ignore"):
            fills[f"{name}__fill"] = fill = np.array(body.fill).astype(tensor.dtype).flat[0]
        if tensor.dtype.kind != "f" and fill != body.fill:
            raise ArgumentError(
                f"fill={body.fill} is not a value of {name}, a {tensor.dtype} tensor"
            )
    return fills


def _point_function(body: Body, binding: Binding, has_epilogue: bool) -> Iterator[str]:
    rank = binding.outputs[body.outputs[0]].ndim
    yield f"#define HAL_RANK {rank}"
    for name in binding.tensors:
        yield f"#define {name}_shape ({argument(binding, name)}.shape)"
        if name in body.inputs and body.index is not None:
            yield from _reader(binding, name, is_checked=body.fill is not None)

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


def _reader(binding: Binding, name: str, *, is_checked: bool) -> Iterator[str]:
    """`name(i, j)`, and `name_at(array)` for bodies of any rank. The latter is never checked."""
    indices = [f"hal_at{axis}" for axis in range(binding.inputs[name].ndim)]
    parameters = ["const hal_arguments* hal_args", *(f"hal_index {index}" for index in indices)]
    yield f"HAL_FUNCTION {name}_value {name}_read({', '.join(parameters)}) {{"
    if is_checked:
        for axis, index in enumerate(indices):
            outside = f"{index} < 0 || {index} >= {name}_shape[{axis}]"
            yield f"if ({outside}) return {argument(binding, f'{name}__fill')};"
    yield f"const hal_index hal_point[] = {{{', '.join(indices) or 0}}};"
    yield f"return {at_point(binding, name)};"
    yield "}"
    yield f"#define {name}({', '.join(indices)}) {name}_read({', '.join(['hal_args', *indices])})"
    yield f"#define {name}_at(hal_at) {name}_get(&{argument(binding, name)}, hal_at)"


def _entry_point(order: Sequence[int]) -> Iterator[str]:
    counters = [f"hal_i{axis}" for axis in order] or ["hal_i0"]
    yield f"HAL_KERNEL({_ENTRY}) {{"
    yield "const hal_arguments hal_args = HAL_ARGUMENTS;"
    yield from (f"HAL_FOR({loop}, {counter})" for loop, counter in enumerate(counters[:-1]))
    yield f"HAL_FOR_LAST({len(counters) - 1}, {counters[-1]}) {{"
    point = ", ".join(f"hal_i{axis}" for axis in range(len(counters)))
    yield f"const hal_index hal_point[] = {{{point}}};"
    yield "hal_compute(&hal_args, hal_point);"
    yield "}}"
