"""ONNX operators that make a tensor, or a mask for one, from sizes."""

from typing import Any

import numpy as np

from hal.base import ModelError
from hal.graph.onnx_rule import OnnxNode, OnnxRule, onnx_dtype, onnx_rule
from hal.graph.symbol import Symbol, formula_for, shape_tensor, whole_numbers
from hal.ops.algebra import Expr, diagonals, where
from hal.ops.checks import require_dtype
from hal.ops.composition import Matrix, Maybe, rule
from hal.symbolic.expression import formula
from hal.symbolic.extent import Extent, computed
from hal.symbolic.integers import range_length

_MOST_LISTED = 16  # So short a range may be part of a shape.


@onnx_rule("Shape")
def _shape(node: OnnxNode) -> Symbol:
    extents = node.input(0).shape[node.attributes.get("start") : node.attributes.get("end")]
    return shape_tensor([len(extents)], np.int64, extents)


_SIZE = OnnxRule("Size", lambda node: shape_tensor((), np.int64, [node.input(0).size]))


@onnx_rule("ConstantOfShape")
def _constant_of_shape(node: OnnxNode) -> Symbol:
    value = Symbol.constant(node.attributes.get("value", np.float32(0)))
    return node.graph.reshape(value, ()).broadcast_to(node.integers("shape", 0) or ())


@rule("Range", widens=True)
def _range(node: OnnxNode, first: Expr, _: Expr, step: Expr) -> Expr:
    require_dtype("it", *node.given, kinds="fiu")
    if any(x.size != 1 for x in node.given):
        raise ModelError("start, limit and delta must each be one number")
    start, _limit, delta = numbers = [_number(node, x) for x in node.given]
    is_whole = all(isinstance(one, int | Extent) for one in numbers)
    count = max(0, range_length(*numbers) if is_whole else computed(range_length, *numbers))
    if (dtype := first.dtype).kind != "i":
        return first.arange(count, 0, dtype) * step.reshape() + first.reshape()
    if type(count) is int and count <= _MOST_LISTED:
        listed = [start + k * delta for k in range(count)]
        return Expr(node.graph, shape_tensor([count], dtype, listed))
    node.graph.reserve(2 * count)
    return first.iota(count, start=start, step=delta).astype(dtype)


def _number(node: OnnxNode, x: Symbol) -> Any:
    if (whole := whole_numbers(x := node.graph.on_host(x))) is not None:
        return whole[0]
    return formula(np.ndarray.item, formula_for(x)) if x.value is None else x.value.item()


@rule("EyeLike")
def _eye_like(x: Matrix, *, k: int = 0, dtype: int | None = None) -> Expr:
    return diagonals(x).equals(k).astype(x.dtype if dtype is None else onnx_dtype(dtype, "dtype"))


@rule("Trilu")
def _triangle(x: Expr, k: Maybe, *, upper: bool = True) -> Expr:
    diagonal, first = diagonals(x), k.reshape().astype(np.int64) if k else 0
    return where(diagonal >= first if upper else diagonal <= first, x, 0)
