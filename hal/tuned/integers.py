"""An integer convolution's tensors, packed into 32-bit words."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hal.base import DType
from hal.core import FilterGeometry, Kernel, Layout, Problem, Tensor
from hal.kernels.binder import Binding
from hal.kernels.epilogue import POINT_PARAMETERS, at_point, local
from hal.kernels.portable import bind_body
from hal.ops.integer_products import BYTES, IntegerConv2d
from hal.symbolic.integers import ceil_div
from hal.tuned.bodies import tuned_body
from hal.tuned.operands import depthwise_width
from hal.tuned.packing import WORD, as_words, lies_in_words, pack_words, packed_by

_HALF_WORD = np.dtype(np.int16)


class IntegerOperands(NamedTuple):
    binding: Binding
    source: str
    """C that defines `hal_result(&args, point, sum, ...)`, which is the operator's `finish`.

    `hal_result` also takes the elements of the operands that are bytes with channels last, which
    `HAL_BYTE_OPERANDS(EACH)` lists with their first axes. So it has only lanes of 32 bits.
    `hal_result_at(&args, point, sum)` reads those itself, and `hal_store_result` also stores.
    `HAL_SCALAR_OPERANDS(EACH)` lists those that have one element.
    """
    setup: list[Kernel]
    geometry: FilterGeometry


def bind_integer_conv2d(
    problem: Problem[IntegerConv2d], panel: int | None, byte: DType | None = None
) -> IntegerOperands:
    """`x` and `packed` as from `pack_conv2d`, but in words, and with no padding.

    A word has four channels if the weights are int8, and the device multiplies those by `byte`.
    Otherwise it has two, and `PAIRS` is defined. Without a `panel` the convolution is depthwise:
    `x` is as given, and each word of `packed` has one weight, in its low half.
    """
    x, w, *_ = problem.inputs
    geometry = problem.operator.geometry(w.shape)
    has_bytes = byte is not None and x.dtype.itemsize == w.dtype.itemsize == 1
    if panel is None:
        words, part, setup = x, x.dtype, list[Kernel]()
        packed, packing = pack_words(w, 1, depthwise_width(w), 2)
    else:
        part = byte if byte is not None and has_bytes else _HALF_WORD
        words, setup = _in_words(problem, geometry, part)
        packed, packing = pack_words(w, problem.operator.groups, panel, 4 // part.itemsize)
        geometry = replace(geometry, pad_before=(0, 0), pad_after=(0, 0))
    inputs, correction = {"x": words, "packed": packed}, ""
    if part != _HALF_WORD:  # Half words are staged less their zero point.
        body = tuned_body("sum_filters", "w", index=("filter",))
        inputs["totals"], summing = packed_by(body, w, "totals", Layout.dense(len(w), WORD))
        zero_point = f"zero_load(hal_args->zero.data) + {_shift(x.dtype, part)}"
        correction = f"- (hal_uint32)({zero_point}) * totals_get(&hal_args->totals, hal_point + 1)"
        setup += summing
    binding, source = _finishing(problem, inputs, geometry, correction)
    pairs = "#define PAIRS\n" * (not has_bytes)
    return IntegerOperands(binding, pairs + source, [*setup, *packing], geometry)


def _shift(dtype: DType, part: DType) -> int:
    """What moves the range of one kind of byte onto that of another."""
    return int(np.iinfo(part).min - np.iinfo(dtype).min)


def _in_words(
    problem: Problem[IntegerConv2d], geometry: FilterGeometry, part: DType
) -> tuple[Tensor, list[Kernel]]:
    (x, w, zero, *_), groups = problem.inputs, problem.operator.groups
    per_word, is_padded = 4 // part.itemsize, any(geometry.pad_before + geometry.pad_after)
    if x.dtype == part and lies_in_words(x, w.shape[1]) and not is_padded:
        return as_words(x), []
    size = [n + sum(sides) for n, sides in zip(x.shape[2:], geometry.padding, strict=True)]
    shape = (x.shape[0], *size, groups, ceil_div(w.shape[1], per_word))
    pixels = x.transpose(0, 2, 3, 1)
    if is_ragged := bool(w.shape[1] % per_word):  # As in a first layer. Its words lie in planes.
        (planes,) = problem.scratch(Layout.dense((x.shape[0], *shape[3:], *size), WORD))
        staged, words = planes.transpose(0, 3, 4, 1, 2), planes.reshape(x.shape[0], -1, *size)
    else:
        (staged,) = problem.scratch(Layout.dense((*shape[:4], w.shape[1]), part))
        words = as_words(staged.reshape(*shape[:3], -1).transpose(0, 3, 1, 2))
        if not is_padded and pixels.layout.is_contiguous:  # A whole row is one run.
            x = pixels.reshape(*shape[:2], 1, -1).transpose(0, 3, 1, 2)
            staged = staged.reshape(*shape[:2], 1, 1, -1)
    point = ("image", "row", "column", "group", "place")
    scalars = {"pad": geometry.pad_before, "channels": (w.shape[1],)}
    fixed = {"centres": per_word == 2, "parts": per_word if is_ragged else 1}
    fixed["shift"] = _shift(x.dtype, part) * (per_word == 4)
    body = tuned_body("stage_integers", "x", "zero", index=point, scalars=scalars, constants=fixed)
    return words, [bind_body(body, [x, zero], [staged])]


def _finishing(
    problem: Problem[IntegerConv2d],
    inputs: dict[str, Tensor],
    geometry: FilterGeometry,
    correction: str,
) -> tuple[Binding, str]:
    (_, _, zero, *others), out = problem.inputs, problem.out
    body = problem.operator.finishing(*problem.layouts)
    operands = {
        name: x.broadcast_to(out.shape[out.ndim - x.ndim :])
        for name, x in zip(body.inputs[1:], others, strict=True)
    }
    binding = Binding(
        inputs={**inputs, "zero": zero, **operands},
        outputs={"out": out},
        scalars={**body.scalars, **geometry.arguments},
        constants=body.constants,
        computes_in=WORD,
    )
    axes = {name: out.ndim - x.ndim for name, x in operands.items()}
    runs = [name for name, x in operands.items() if _has_runs_of_bytes(x)]
    single = ["zero", *(name for name, x in operands.items() if not any(x.layout.element_strides))]
    wide = "hal_int32" if out.dtype.itemsize == 1 else "out_value"
    lines = [
        f"typedef {wide} hal_result_type;",
        f"#define HAL_BYTE_OPERANDS(EACH) {' '.join(f'EACH({x}, {axes[x]})' for x in runs)}",
        f"#define HAL_SCALAR_OPERANDS(EACH) {' '.join(f'EACH({x})' for x in single)}",
        f"HAL_FUNCTION {wide} hal_result({POINT_PARAMETERS}, hal_int32 hal_sum",
        *(f", hal_int32 {name}" for name in runs),
        f") {{ const hal_int32 {body.inputs[0]} = hal_sum {correction};",
        *(
            f"const {name}_value {name} = {at_point(binding, name, axis)};"
            for name, axis in axes.items()
            if name not in runs
        ),
        *(local(binding, name) for name in (*body.scalars, *body.constants)),
        f"{wide} {body.outputs[0]};\n{body.source}\nreturn {body.outputs[0]}; }}",
        "#define HAL_BYTE_AT(x, axis) , x##_get(&hal_args->x, hal_point + axis)",
        f"HAL_FUNCTION {wide} hal_result_at({POINT_PARAMETERS}, hal_int32 hal_sum) {{",
        "return hal_result(hal_args, hal_point, hal_sum HAL_BYTE_OPERANDS(HAL_BYTE_AT)); }",
        f"HAL_FUNCTION void hal_store_result({POINT_PARAMETERS}, hal_int32 hal_sum) {{",
        "out_set(&hal_args->out, hal_point, hal_result_at(hal_args, hal_point, hal_sum)); }",
    ]
    return binding, "\n".join(lines)


def _has_runs_of_bytes(x: Tensor) -> bool:
    return x.dtype in BYTES and x.ndim >= 3 and x.layout.element_strides[-3] == 1
