"""Wrapping a portable body in an entry point that visits every point of a window."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hal.base import ArgumentError, UnsupportedError, is_float
from hal.core import Body, Kernel, Problem, Stage, Tensor, Window
from hal.kernels.accessors import reader, reading_macros
from hal.kernels.binder import Binding
from hal.kernels.checking import FLAG, Checker, is_checking
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.epilogue import POINT_PARAMETERS, argument, at_point, local, returning_to, stored
from hal.kernels.names import in_scope_of

ENTRY = "hal_portable"  # Never the user's name, which may be one of a language's built-ins.
_SHORT_LOOP, _CACHED_LOOPS = 3, range(16, 4096)
_STRIP = 16  # So many lines of a transposed input stay in cache until all of them is read.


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
    """A body's kernel for these tensors. `epilogue` and `setup` are as for `SourceKernel`."""
    out = outputs[0]
    if body.index is None:
        inputs = [tensor.broadcast_to(out.shape) for tensor in inputs]
    named = dict(zip(body.inputs, inputs, strict=True))
    binding = Binding(
        inputs=named,
        outputs=dict(zip(body.outputs, outputs, strict=True)),
        scalars={**body.scalars, **fills(body.fill, named if body.index is not None else {})},
        constants=body.constants,
        may_narrow=True,
        member_prefix="hal_named_",
    )
    checker = None
    if body.index is not None and body.fill is None and is_checking():
        binding = (checker := Checker(binding)).binding
    order = loop_order(out) if out.device.info.is_gpu else _longer_last(loop_order(out), out.shape)
    loops: Sequence[int] | Callable[[Window], Window] = order
    entry = entry_point(order)
    if body.index is None and (crossed := _crossed_order(order, inputs, out)):
        loops, entry = partial(_in_strips, crossed), _entry_point_in_strips(crossed)
    compute = in_scope_of(body, *_point_function(body, binding, bool(epilogue), checker))
    text = "\n".join([*([checker.source] if checker else []), compute, *entry])
    kernel = SourceKernel(Source(text, ENTRY), binding, epilogue=epilogue, loops=loops, setup=setup)
    return checker.checked(kernel) if checker else kernel


def loop_order(out: Tensor) -> Sequence[int]:
    """The output's axes in memory order, with any last ones of extent 1 moved to the front."""
    order = out.layout.order
    end = max((loop + 1 for loop, axis in enumerate(order) if out.shape[axis] > 1), default=0)
    return (*order[end:], *order[:end])


def _longer_last(order: Sequence[int], shape: Sequence[int]) -> Sequence[int]:
    """A processor would spend a very short last loop on starting it. No symbol is asked."""
    match [shape[axis] for axis in order[-2:]]:
        case [int(outer), int(inner)] if inner <= _SHORT_LOOP and outer in _CACHED_LOOPS:
            return (*order[:-2], order[-1], order[-2])
    return order


def _crossed_order(order: Sequence[int], inputs: Sequence[Tensor], out: Tensor) -> Sequence[int]:
    """`order` with a transposed input's fastest axis last, if a processor has such an input."""
    if out.device.work_groups is None and len(order) > 1:
        for strides in (x.layout.element_strides for x in inputs):
            fastest = [axis for axis in order if out.shape[axis] > 1 and strides[axis] == 1]
            if fastest and strides[order[-1]] not in (0, 1):
                return (*(axis for axis in order if axis != fastest[0]), fastest[0])
    return ()


def _in_strips(order: Sequence[int], part: Window) -> Window:
    *slower, cut, last = (part[axis] for axis in order)
    return Window(*slower, cut._replace(step=_STRIP), last)


def fills(value: float | None, inputs: Mapping[str, Tensor]) -> dict[str, np.generic]:
    """The fill value, if there is one, in each indexed input's own dtype."""
    fills = {}
    for name, tensor in inputs.items() if value is not None else ():
        with np.errstate(all="ignore"):
            fills[f"{name}__fill"] = fill = np.array(value).astype(tensor.dtype).flat[0]
        if not is_float(tensor.dtype) and fill != value:
            raise ArgumentError(f"fill={value} is not a value of {name}, a {tensor.dtype} tensor")
    return fills


def _point_function(
    body: Body, binding: Binding, has_epilogue: bool, checker: Checker | None
) -> Iterator[str]:
    rank = binding.outputs[body.outputs[0]].ndim
    yield f"#define HAL_RANK {rank}"
    yield from (f"#define {x}_shape ({argument(binding, x)}.shape)" for x in binding.tensors)
    for name in body.inputs if body.index is not None else ():
        yield from reader(binding, name, has_fill=body.fill is not None, checker=checker)
        yield from reading_macros(binding, name, checker)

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


def entry_point(order: Sequence[int], *, gathers_flag: bool = False) -> Iterator[str]:
    *slower, last = order or [0]
    loops = [f"HAL_FOR({loop}, hal_i{axis})" for loop, axis in enumerate(slower)]
    loops.append(f"HAL_FOR_LAST({len(slower)}, hal_i{last})")
    return _entry_point(len(loops), *loops, gathers_flag=gathers_flag)


def _entry_point_in_strips(order: Sequence[int]) -> Iterator[str]:
    """The output's fastest axis is still the innermost loop, but only for a strip at a time."""
    *slower, cut, last = order
    span, i = f"HAL_WINDOW.axes[{len(slower)}]", f"hal_i{cut}"
    return _entry_point(
        len(order),
        *(f"HAL_FOR({loop}, hal_i{axis})" for loop, axis in enumerate(slower)),
        f"for (hal_index hal_at = {span}.start, hal_end = {span}.end; hal_at < hal_end;",
        f"hal_at += {_STRIP}) HAL_FOR({len(slower) + 1}, hal_i{last}) HAL_INDEPENDENT",
        f"for (hal_index {i} = hal_at; {i} < min(hal_at + {_STRIP}, hal_end); ++{i})",
    )


def _entry_point(rank: int, *loops: str, gathers_flag: bool = False) -> Iterator[str]:
    """With `gathers_flag`, each point sets a variable in place of `FLAG`, which is stored once.

    A store that any point might make would keep GCC from vectorising the loop. Clang is quicker
    with that store.
    """
    point, flag = ", ".join(f"hal_i{axis}" for axis in range(rank)), f"hal_named_{FLAG}.data"
    yield f"HAL_KERNEL({ENTRY}) {{"
    if gathers_flag:
        yield "hal_arguments hal_args = HAL_ARGUMENTS;"
        yield f"hal_int32 hal_here = 0, hal_any = 0, *const hal_flag = hal_args.{flag};"
        yield f"#ifndef __clang__\nhal_args.{flag} = &hal_here;\n#endif"
    else:
        yield "const hal_arguments hal_args = HAL_ARGUMENTS;"
    yield from (*loops, "{")
    yield f"const hal_index hal_point[] = {{{point}}};"
    yield "hal_compute(&hal_args, hal_point);"
    gathered = "hal_any |= hal_here, hal_here = 0; } if (hal_any) *hal_flag = 1; }"
    yield gathered if gathers_flag else "}}"
