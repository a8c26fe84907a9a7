"""The 8-bit layers that ONNX Runtime's quantiser and optimiser write, as compositions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hal.graph import OnnxNode, OnnxRule
from hal.onnx.rules.elementwise import leaky_relu
from hal.onnx.rules.microsoft import FILTER_ATTRIBUTES, both, embed_norm, needed
from hal.onnx.rules.microsoft_attention import SELF_ATTENTION_ATTRIBUTES, self_attention
from hal.ops.algebra import Expr, concat, total, where
from hal.ops.checks import require_shape
from hal.ops.composition import Maybe, layer, through
from hal.ops.integer_products import by_column, integer_matmul, qlinear_conv, requantised
from hal.ops.pooling import average_pool, overhanging, pool_settings
from hal.ops.quantisation import Quantised, Scaling, dequantised, dynamically_quantised, quantised
from hal.ops.recurrent import LSTM
from hal.symbolic.integers import as_axis


def _real(x: Quantised) -> Expr:
    return dequantised(x.q, x.scale.reshape(), x.zero and x.zero.reshape())


def _result(value: Expr, y: Scaling, like: Quantised) -> Expr:
    return quantised(value, y.scale.reshape(), (y.zero or like.q.like(0)).reshape())


def _channels_first(node: OnnxNode, x: Expr, function: Callable[[OnnxNode, Expr], Expr]) -> Expr:
    if node.attributes.get("channels_last"):
        return function(node, x.moveaxis(-1, 1)).moveaxis(1, -1)
    return function(node, x)


def _average_pool(node: OnnxNode, x: Expr) -> Expr:
    """Unlike `AveragePool`, it counts what `ceil_mode` adds as padding."""
    geometry, ceil_mode = pool_settings(replace(node, inputs=(x.symbol,)))
    if ceil_mode and node.attributes.get("count_include_pad"):
        whole = overhanging(geometry, x, ceil_mode)
        pads = (*whole.pad_before, *whole.pad_after)
        node = replace(node, attributes={**node.attributes, "pads": pads})
    return through(average_pool, node, x)[0]


def _softmax(node: OnnxNode, x: Expr) -> Expr:
    axis = as_axis(node.attributes.get("axis", -1), x.ndim)
    if node.attributes.get("opset", 13) >= 13:
        return x.moveaxis(axis, -1).softmax(-1).moveaxis(-1, axis)
    return x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])).softmax(-1).reshape(*x.shape)


def _unary(name: str, attributes: str, function: Callable[[OnnxNode, Expr], Expr]) -> OnnxRule:
    def lower(node: OnnxNode, x: Quantised, y: Scaling) -> Expr:
        return _result(_channels_first(node, _real(x), function), y, x)

    return layer(f"QLinear{name}", attributes)(lower)


def _binary(name: str, function: Callable[[Expr, Expr], Expr]) -> OnnxRule:
    def lower(a: Quantised, b: Quantised, y: Scaling) -> Expr:
        return _result(function(_real(a), _real(b)), y, a)

    return layer(f"QLinear{name}")(lower)


_POOL_ATTRIBUTES = f"{FILTER_ATTRIBUTES} ceil_mode channels_last count_include_pad"
_rules = [
    _binary("Add", Expr.__add__),
    _binary("Mul", Expr.__mul__),
    _unary("AveragePool", _POOL_ATTRIBUTES, _average_pool),
    _unary("GlobalAveragePool", "channels_last", lambda node, x: x.mean(*range(2, x.ndim))),
    _unary("LeakyRelu", "alpha", lambda node, x: through(leaky_relu, node, x)[0]),
    _unary("Sigmoid", "", lambda node, x: x.call("sigmoid")),
    _unary("Softmax", "axis opset", _softmax),
]


@layer("QLinearWhere")
def _where(condition: Expr, a: Quantised, b: Quantised, y: Scaling) -> Expr:
    return _result(where(condition, _real(a), _real(b)), y, a)


@layer("QLinearConcat")
def _concat(y: Scaling, first: Quantised, *others: Quantised, axis: int = 0) -> Expr:
    return concat([_result(_real(x), y, first) for x in (first, *others)], axis)


@layer("QLinearConv", f"{FILTER_ATTRIBUTES} channels_last group", most_inputs=9)
def _conv(node: OnnxNode, x: Expr, *others: Maybe) -> Expr:
    needed(node, *range(8))
    return _channels_first(node, x, lambda node, y: through(qlinear_conv, node, y, *others)[0])


@layer("QGemm", "alpha transA transB")
def _gemm(node: OnnxNode, a: Quantised, b: Quantised, c: Maybe, scale: Maybe, zero: Maybe) -> Expr:
    left = a.q.mT if node.attributes.get("transA") else a.q
    right = b.q.mT if node.attributes.get("transB") else b.q
    sums = total([integer_matmul(left, right, *needed(node, 2, 5)), c])
    factor = a.scale.reshape() * b.scale * float(node.attributes.get("alpha", 1))
    if result := both("y_scale and y_zero_point", scale, zero):
        return requantised(sums, factor, *(x.reshape() for x in result))
    return sums.astype(np.float32) * factor


def _to_float(
    a: Expr, b: Expr, a_scale: Expr, b_scale: Expr, a_zero: Maybe, b_zero: Maybe, bias: Maybe
) -> Expr:
    sums = integer_matmul(a, b, a_zero, b_zero).astype(np.float32)
    y = sums * (by_column(a_scale.wide) * by_column(b_scale.wide))
    return total([y, bias and bias.wide]).astype(b_scale.dtype)


_TO_FLOAT = layer("MatMulIntegerToFloat")(_to_float)


@layer("DynamicQuantizeMatMul")
def _dynamic_matmul(a: Expr, b: Quantised, bias: Maybe) -> Expr:
    q, scale, zero = dynamically_quantised(a)
    return _to_float(q, b.q, scale, b.scale, zero, b.zero, bias)


@layer("QAttention", SELF_ATTENTION_ATTRIBUTES, most_inputs=9)
def _attention(node: OnnxNode, x: Expr, w: Expr, bias: Expr, *others: Maybe) -> Sequence[Expr]:
    (x_scale, w_scale), (mask, x_zero, w_zero, past) = needed(node, 3, 4), others[2:]
    return self_attention(node, _to_float(x, w, x_scale, w_scale, x_zero, w_zero, bias), mask, past)


@layer("QEmbedLayerNormalization", "epsilon", most_inputs=18)
def _embed_norm(node: OnnxNode, *inputs: Maybe) -> Sequence[Expr]:
    """The embedding tables become float32 at load."""
    parts = zip(inputs[2:7], range(8, 13), inputs[13:], strict=True)
    tables = [q and _real(Quantised(q, needed(node, k)[0], zero)) for q, k, zero in parts]
    return through(embed_norm, node, *inputs[:2], *tables, inputs[7])[:2]


@layer(
    "DynamicQuantizeLSTM",
    "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
    most_inputs=12,
)
def _lstm(node: OnnxNode, x: Expr, *others: Maybe) -> Sequence[Expr]:
    """The weights become float32 at load, and nothing else is quantised."""

    def weights(*positions: int) -> Expr:
        q, *parameters = needed(node, *positions)
        require_shape("it", "weights", q, "ways, inputs, gates")
        return dequantised(q, *(one.reshape(q.shape[0], 1, -1) for one in parameters)).mT

    return through(LSTM, node, x, weights(1, 8, 9), weights(2, 10, 11), *others[2:7])
