"""What attention's kernels share, and the one for devices with work-groups."""

import math
from collections.abc import Iterator
from dataclasses import replace

from hal.base import compute_type
from hal.core import Body, Candidate, Kernel, Layout, Passes, Problem, Tensor, Window, WorkGroups
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.epilogue import POINT_PARAMETERS, at_point, local
from hal.kernels.names import in_scope_of
from hal.kernels.portable import bind_body
from hal.kernels.text import read_source
from hal.ops.attention import Attention
from hal.symbolic.integers import ceil_div
from hal.tuned.conditions import offer
from hal.tuned.split_k import needs_parts

_KEYS, _STRIP, _MOST_QUERIES, _FEW_QUERIES = 64, 16, 16, 4
_PARTS = 32  # Of the keys, if they are split. Blocks of them take turns among the parts.
_LOCAL_BYTES = 32 << 10  # What every OpenCL device has.


def bind_attention(problem: Problem[Attention]) -> tuple[Binding, str]:
    """The tensors `q`, `k`, `v` and `out`, and the C that a kernel of attention starts with.

    The C has DEPTH and WIDTH, the features of a key and of a value. `hal_score(&args, point, sum)`
    gives the score at (stack..., query, key), and `hal_mean(sum, total)` a result.
    `hal_weighed(weight, value)` is their product, but 0 for a weight of 0 whatever the value.
    """
    (q, k, v, *operands), attention = problem.inputs, problem.operator
    shape = (*q.shape[:-1], k.shape[-1])
    body = attention.score.portable(Layout.dense((), q.dtype), *(x.layout for x in operands))
    named = {name: x.broadcast_to(shape) for name, x in zip(body.inputs[1:], operands, strict=True)}
    binding = Binding(
        inputs={"q": q, "k": k, "v": v, **named},
        outputs={"out": problem.out},
        scalars=body.scalars,
        constants=body.constants,
        computes_in=compute_type([v.dtype]),
        may_narrow=True,
    )
    score = [
        f"HAL_FUNCTION real hal_score({POINT_PARAMETERS}, real {body.inputs[0]}) {{",
        *(f"const {name}_value {name} = {at_point(binding, name)};" for name in named),
        *(local(binding, name) for name in (*body.scalars, *body.constants)),
        f"real {body.outputs[0]};\n{body.source}\nreturn {body.outputs[0]}; }}",
    ]
    lines = [
        f"enum {{ DEPTH = {int(q.shape[-1])}, WIDTH = {int(v.shape[-1])} }};",
        "enum { QUERY = out_rank - 2, KEY = out_rank - 1, FEATURE = KEY };",
        f"HAL_FUNCTION real hal_mean(real sum, real total) {{ return {_mean(attention)}; }}",
        "HAL_FUNCTION real hal_weighed(real w, real x) { return w == 0 ? 0 : w * x; }",
        in_scope_of(body, *score),
    ]
    return binding, "\n".join(lines)


def _mean(attention: Attention) -> str:
    """The C for a result, from a `sum` of weighted values and the `total` of their weights."""
    if attention.zeroes_masked_rows:
        return "total > 0 ? sum / total : 0"
    return "total == 0 ? 0 : sum / total" if attention.zeroes_empty_rows else "sum / total"


def candidates(groups: WorkGroups) -> Iterator[Candidate]:
    yield offer("hal_attention.groups", lambda x: Passes([_in_groups(x)], x.outputs), fuses=True)
    if groups.is_gpu_like:
        split = offer("hal_attention.split", _in_parts, algorithm="split", fuses=True)
        yield replace(split, priority=102, suits=_is_sparse)


def _is_sparse(problem: Problem[Attention]) -> bool:
    """Whether a few queries meet many keys, as in a decoder's step, and leave the device idle."""
    *stack, queries, _ = problem.out.shape
    if queries > _FEW_QUERIES or not needs_parts(problem, math.prod(stack) * queries):
        return False
    return problem.inputs[1].shape[-1] > 2 * _KEYS


def _in_parts(problem: Problem[Attention]) -> Kernel:
    """Flash-decoding: groups share the keys among them, and a second kernel joins their sums."""
    (*rows, width), real = problem.out.shape, compute_type([problem.out.dtype])
    (partial,) = problem.scratch(Layout.dense((*rows, _PARTS, width + 2), real))
    sums = read_source("hal.tuned", "source/merge_attention.c")
    body = Body(source=f"{sums}\nout = {_mean(problem.operator)};", index=(), inputs=("partial",))
    merge = bind_body(body, [partial], problem.outputs, epilogue=problem.epilogue)
    return Passes([_in_groups(replace(problem, epilogue=()), partial), merge], problem.outputs)


def _in_groups(problem: Problem[Attention], partial: Tensor | None = None) -> Kernel:
    (binding, shared), (*stack, count, width) = bind_attention(problem), problem.out.shape
    groups, room = problem.device.work_groups, _LOCAL_BYTES // binding.real.itemsize
    assert groups is not None
    fitting = (room - _STRIP * (_KEYS + 1)) // (int(width) + _STRIP + _KEYS + 4)
    queries = 1 if count <= _FEW_QUERIES else min(fitting, _MOST_QUERIES)
    size = min(_KEYS, groups.max_size) if groups.is_gpu_like else None
    tasks = math.prod(stack) * ceil_div(count, queries)
    if partial is not None:
        binding = replace(binding, outputs={**binding.outputs, "partial": partial})
        tasks *= _PARTS
    text = [shared, read_source("hal.kernels", "source/tasks.h")]
    text.append(read_source("hal.tuned", "source/attention.c"))
    defines = {"HAL_RANK": problem.out.ndim, "QUERIES": queries, "KEYS": _KEYS, "STRIP": _STRIP}
    defines["PARTS"] = 1 if partial is None else _PARTS
    return SourceKernel(
        Source("\n".join(text), "attention", defines, size),
        binding,
        epilogue=problem.epilogue,
        window=Window.over([tasks, size or 1]),
    )
