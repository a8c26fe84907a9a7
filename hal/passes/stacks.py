"""Multiplying a stack of matrices by one matrix as a single GEMM, whose tiles are then full."""

import math
from dataclasses import replace

from hal.graph import Graph, Step, Symbol
from hal.ops.linear import Matmul


def merge_stacks(graph: Graph) -> Graph:
    """The graph has its epilogues, so that none is lost to an operand that differs by matrix."""
    return replace(graph, steps=[_merged(step) for step in graph.steps])


def _merged(step: Step) -> Step:
    if type(step.operator) is not Matmul or not step.inputs[0].ndim > step.inputs[1].ndim == 2:
        return step
    (a, b), (y,) = step.inputs, step.outputs
    left = _as_matrix(a)
    views = {x: _as_matrix(x.broadcast_to(y.shape)) for x in (y, *step.epilogue_reads)}
    if left is None or None in views.values():
        return step
    merged = step.with_symbols(lambda x: views.get(x) or x)
    return replace(merged, inputs=(left, b), whole=step.whole or step)


def _as_matrix(x: Symbol) -> Symbol | None:
    layout = x.layout.reshaped((math.prod(x.shape[:-1]), x.shape[-1]))
    return None if layout is None else x.with_layout(layout)
