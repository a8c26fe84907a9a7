"""What attention's kernels share, and the one for devices with work-groups."""

import math
from collections.abc import Iterator

from hal.core.device import Device
from hal.core.dtypes import compute_type
from hal.core.integers import ceil_div
from hal.core.kernel import Kernel, Passes
from hal.core.layout import Layout
from hal.core.problem import Candidate, Problem
from hal.core.window import Window
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.epilogue import POINT_PARAMETERS, at_point, local
from hal.kernels.names import in_scope_of
from hal.kernels.text import read_source
from hal.ops.attention import Attention
from hal.tuned.conditions import needs_elements

_KEYS, _STRIP, _MOST_QUERIES, _FEW_QUERIES = 64, 16, 16, 4
_LOCAL_BYTES = 32 << 10  # What every OpenCL device has.


def bind_attention(problem: Problem[Attention]) -> tuple[Binding, str]:
    """The tensors `q`, `k`, `v` and `out`, and the C that a kernel of attention starts with.

    That has DEPTH and WIDTH, the features of a key and of a value. `hal_score(&args, point, sum)`
    gives the score at (stack..., query, key), and `hal_mean(sum, total)` a result.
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
    )
    score = [
        f"HAL_FUNCTION real hal_score({POINT_PARAMETERS}, real {body.inputs[0]}) {{",
        *(f"const {name}_value {name} = {at_point(binding, name)};" for name in named),
        *(local(binding, name) for name in (*body.scalars, *body.constants)),
        f"real {body.outputs[0]};\n{body.source}\nreturn {body.outputs[0]}; }}",
    ]
    mean = "total > 0 ? sum / total : 0" if attention.zeroes_masked_rows else "sum / total"
    lines = [
        f"enum {{ DEPTH = {int(q.shape[-1])}, WIDTH = {int(v.shape[-1])} }};",
        "enum { QUERY = out_rank - 2, KEY = out_rank - 1, FEATURE = KEY };",
        f"HAL_FUNCTION real hal_mean(real sum, real total) {{ return {mean}; }}",
        in_scope_of(body, *score),
    ]
    return binding, "\n".join(lines)


def candidates(device: Device) -> Iterator[Candidate]:
    if device.work_groups is not None:
        yield Candidate(
            operator=Attention.name,
            name="groups",
            build=_in_groups,
            declines=needs_elements,
            fuses=True,
        )


def _in_groups(problem: Problem[Attention]) -> Kernel:
    (binding, shared), (*stack, count, width) = bind_attention(problem), problem.out.shape
    groups, room = problem.device.work_groups, _LOCAL_BYTES // binding.real.itemsize
    assert groups is not None
    fitting = (room - _STRIP * (_KEYS + 1)) // (int(width) + _STRIP + _KEYS + 4)
    queries = 1 if count <= _FEW_QUERIES else min(fitting, _MOST_QUERIES)
    size = min(_KEYS, groups.max_size) if groups.span == 1 else None
    text = [
        shared,
        read_source("hal.kernels", "source/tasks.h"),
        read_source("hal.tuned", "source/attention.c"),
    ]
    defines = {"HAL_RANK": problem.out.ndim, "QUERIES": queries, "KEYS": _KEYS, "STRIP": _STRIP}
    kernel = SourceKernel(
        Source("\n".join(text), "attention", defines, size),
        binding,
        epilogue=problem.epilogue,
        window=Window.over([math.prod(stack) * ceil_div(count, queries), size or 1]),
    )
    return Passes([kernel], problem.outputs)
