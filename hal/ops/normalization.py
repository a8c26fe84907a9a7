"""Normalising by stored statistics, or by a tensor's own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hal.core.case import Case, Uniform
from hal.core.dtypes import Array
from hal.core.errors import ShapeError, UnsupportedError
from hal.core.integers import as_axis
from hal.core.layout import Layout
from hal.core.onnx_rule import OnnxNode, onnx_rule
from hal.core.operator import Body
from hal.core.rounding import Rounding
from hal.core.symbol import Symbol
from hal.ops.elementwise import CASE_SHAPE, Cast, Div, Elementwise, Exp, Sub
from hal.ops.reduction import ReduceMax, ReduceSum
from hal.ops.rules import require_dtype


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Elementwise):
    name, inputs = "batch_norm", ("x", "scale", "shift", "mean", "variance")
    source = "out = (x - mean) / sqrt(variance + epsilon) * scale + shift;"
    epsilon: float = 1e-5

    def check_dtypes(self, *inputs: Layout) -> None:
        # Half-precision models keep their statistics in float32.
        for layout in inputs:
            require_dtype(self.name, layout, kinds="f")

    def reference(
        self, x: Array, scale: Array, shift: Array, mean: Array, variance: Array
    ) -> Array:
        return np.asarray((x - mean) / np.sqrt(variance + self.epsilon) * scale + shift)

    def portable(self, *inputs: Layout) -> Body:
        return replace(super().portable(*inputs), scalars={"epsilon": float(self.epsilon)})

    def tolerance(self, rounding: Rounding, *inputs: Array) -> Array:
        # The terms may be taken in any order, and may cancel.
        x, scale, shift, mean, variance = map(np.abs, inputs)
        return rounding.computed(self.reference(x, scale, shift, -mean, variance), self.roundings)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        each = (CASE_SHAPE[1], 1)
        yield Case("plain", cls(epsilon=0.25), [CASE_SHAPE, each, each, each, Uniform(each, 0, 2)])


@onnx_rule("BatchNormalization")
def _batch_normalization(node: OnnxNode) -> Symbol:
    if node.attributes.get("training_mode"):
        raise UnsupportedError("training_mode is not supported; export the model for inference")
    x, *statistics = node.given
    aligned = []
    for statistic in statistics:
        if not statistic.ndim or statistic.shape != x.shape[1 : 1 + statistic.ndim]:
            raise ShapeError(f"statistics of shape {statistic.shape} do not fit x of {x.shape}")
        aligned.append(statistic[(..., *[None] * (x.ndim - 1 - statistic.ndim))])
    return node.apply(BatchNorm(epsilon=node.attributes.get("epsilon", 1e-5)), x, *aligned)


@onnx_rule("Softmax")
def _softmax(node: OnnxNode) -> Symbol:
    x = node.input(0)
    # Before opset 13 it flattens every axis from `axis` on.
    axis = as_axis(node.attributes.get("axis", 1 if node.opset < 13 else -1), x.ndim)
    axes = tuple(range(axis, x.ndim)) if node.opset < 13 else (axis,)
    # A long sum would overflow float16.
    wide = node.apply(Cast(to=np.float32), x) if x.dtype == np.float16 else x
    powers = node.apply(Exp(), node.apply(Sub(), wide, node.apply(ReduceMax(axes=axes), wide)))
    shares = node.apply(Div(), powers, node.apply(ReduceSum(axes=axes), powers))
    return shares if wide is x else node.apply(Cast(to=x.dtype), shares)
