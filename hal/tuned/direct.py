"""Convolutions that are no GEMM worth tiling, with a work-item for each result."""

from dataclasses import replace

from hal.core import CHANNELS_LAST, Kernel, Problem
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.portable import bind_body
from hal.kernels.text import read_source
from hal.ops.convolution import POINT, Conv2d
from hal.ops.integer_products import IntegerConv2d
from hal.tuned.bodies import tuned_body
from hal.tuned.conditions import needs_elements
from hal.tuned.integers import bind_integer_conv2d
from hal.tuned.operands import pack_depthwise, with_bias_fused

_FEW_FILTERS = 16  # Of a group. A tile would compute four times as many.


def depthwise(problem: Problem[Conv2d]) -> Kernel:
    operands, packing = pack_depthwise(problem)
    geometry = problem.operator.geometry(problem.inputs[1].shape)
    scalars, constants = geometry.split_arguments("filter_size")
    point = ("image", "channel", "row", "column")
    body = tuned_body("depthwise", *operands, index=point, scalars=scalars, constants=constants)
    inputs, epilogue = list(operands.values()), with_bias_fused(problem)
    return bind_body(body, inputs, problem.outputs, epilogue=epilogue, setup=packing)


def integer_depthwise(problem: Problem[IntegerConv2d]) -> Kernel:
    binding, shared, setup, geometry = bind_integer_conv2d(problem, None)
    text = read_source("hal.tuned", "source/integer_depthwise.c")
    defines = dict(zip(("FILTER_HEIGHT", "FILTER_WIDTH"), map(int, geometry.size), strict=True))
    return SourceKernel(
        Source(f"{shared}\n{text}", "depthwise", defines),
        replace(binding, may_narrow=True),
        loops=CHANNELS_LAST,
        setup=setup,
    )


def grouped(problem: Problem[Conv2d]) -> Kernel:
    operands, packing = pack_depthwise(problem)
    scalars = problem.operator.arguments(problem.inputs[1].layout)
    body = tuned_body("grouped", "x", "packed", index=POINT, scalars=scalars)
    inputs, epilogue = list(operands.values()), with_bias_fused(problem)
    return bind_body(body, inputs, problem.outputs, epilogue=epilogue, setup=packing)


def needs_groups(problem: Problem[Conv2d]) -> str | None:
    return needs_elements(problem) if problem.operator.groups > 1 else "it has one group"


def groups_are_small(problem: Problem[Conv2d]) -> bool:
    return problem.out.shape[1] <= _FEW_FILTERS * problem.operator.groups
