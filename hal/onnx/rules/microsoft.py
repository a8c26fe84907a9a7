"""The fused layers that ONNX Runtime's optimiser writes, taken apart for our own fuser."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated

import numpy as np

from hal.base import ModelError, UnsupportedError
from hal.onnx.rules.contraction import gemm
from hal.ops.algebra import Expr, total, where
from hal.ops.checks import require_shape
from hal.ops.composition import Maybe, OnnxNode, layer, rule, through
from hal.ops.convolution import conv
from hal.ops.gathers import checked
from hal.symbolic.integers import as_axis

FILTER_ATTRIBUTES = "auto_pad dilations kernel_shape pads strides"
Tokens = Annotated[Expr, "batch, sequence, features"]

_ACTIVATIONS: dict[str, Callable[..., Expr]] = {
    "Clip": lambda x, low, high: x.call("clip", low, high),
    "Elu": lambda x, a=1: x.call("elu", alpha=a),
    "HardSigmoid": lambda x, a=0.2, b=0.5: x.call("hard_sigmoid", alpha=a, beta=b),
    "HardSwish": lambda x: x.call("hard_swish"),
    "LeakyRelu": lambda x, a=0.01: x.call("prelu", a),
    "Relu": lambda x: x.call("relu"),
    "ScaledTanh": lambda x, a=1, b=1: (x * b).call("tanh") * a,
    "Selu": lambda x, a=1.6732632, g=1.050701: x.call("elu", alpha=a) * g,
    "Sigmoid": lambda x: x.call("sigmoid"),
    "Softplus": lambda x: x.call("softplus"),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Tanh": lambda x: x.call("tanh"),
    "ThresholdedRelu": lambda x, a=1: where(x > a, x, 0),
}


def needed(node: OnnxNode, *positions: int) -> list[Expr]:
    """Inputs that may not be omitted, of a node that has too many to name."""
    return [Expr(node.graph, node.input(position)) for position in positions]


def both(names: str, first: Maybe, second: Maybe) -> tuple[Expr, Expr] | None:
    """Two optional inputs, of which one alone has no meaning."""
    if bool(first) != bool(second):
        raise ModelError(f"it needs both {names}, or neither")
    return (first, second) if first and second else None


def _activated(node: OnnxNode, x: Expr, parameters: Mapping[int, float]) -> Expr:
    """`x` after the node's fused activation, whose `parameters` are keyed by position."""
    if not (name := node.attributes.get("activation")) and not parameters:
        return x
    function = _ACTIVATIONS.get(name or "")
    names = list(inspect.signature(function).parameters)[1:] if function else []
    if not function or max(parameters, default=-1) >= len(names):
        stated = tuple(parameters.values())
        raise UnsupportedError(f"the fused activation {name}{stated} is not supported")
    return function(x, **{names[k]: value for k, value in parameters.items()})


@layer("FusedConv", f"{FILTER_ATTRIBUTES} group activation activation_params")
def _fused_conv(node: OnnxNode, x: Expr, w: Expr, bias: Maybe, addend: Maybe) -> Expr:
    y = total([*through(conv, node, x, w, bias), addend])
    return _activated(node, y, dict(enumerate(node.attributes.get("activation_params", ()))))


_PARAMETERS = "activation_alpha activation_beta activation_gamma"


@layer("FusedGemm", f"alpha beta transA transB activation {_PARAMETERS}")
def _fused_gemm(node: OnnxNode, *inputs: Maybe) -> Expr:
    (y,), stated = through(gemm, node, *inputs), map(node.attributes.get, _PARAMETERS.split())
    return _activated(node, y, {k: one for k, one in enumerate(stated) if one is not None})


@layer("FusedMatMul", "transA transB transBatchA transBatchB")
def _fused_matmul(node: OnnxNode, a: Expr, b: Expr, *, alpha: float = 1) -> Expr:
    def operand(x: Expr, name: str) -> Expr:
        x = x.moveaxis(0, -2) if node.attributes.get(f"transBatch{name}") else x
        return x.mT if node.attributes.get(f"trans{name}") and x.ndim > 1 else x

    product = operand(a, "A") @ operand(b, "B")
    return product if alpha == 1 else product * alpha


def _gelu(x: Expr, bias: Maybe) -> Expr:
    return total([x, bias]).call("gelu")


@layer("FastGelu")
def _fast_gelu(x: Expr, bias: Maybe) -> Expr:
    return total([x, bias]).call("gelu_tanh")


_rules = [
    layer("Gelu")(_gelu),
    layer("BiasGelu")(_gelu),
    layer("QuickGelu")(lambda x, *, alpha=1.702: x * (x * float(alpha)).call("sigmoid")),
]


@layer("BiasSplitGelu")
def _bias_split_gelu(x: Tokens, bias: Expr) -> Expr:
    values, gates = (x + bias).split(half := x.shape[2] // 2, x.shape[2] - half)
    return values * gates.call("gelu")


def normalised(
    x: Expr, scale: Expr, shift: Maybe, epsilon: float, *, centres: bool, axis: int = -1
) -> tuple[Expr, Expr, Expr]:
    """Layer norm, its mean and its inverse deviation. Without `centres`, it is RMS norm."""
    axes, wide = range(as_axis(axis, x.ndim), x.ndim), x.wide
    mean = wide.mean(*axes)
    centred = wide - mean if centres else wide
    inverse = 1 / ((centred * centred).mean(*axes) + epsilon).sqrt()
    y = total([centred * inverse * scale.astype(wide.dtype), shift and shift.astype(wide.dtype)])
    mean = mean if centres else mean.full(mean.shape, 0)
    return y.astype(scale.dtype), mean, inverse


@rule("SimplifiedLayerNormalization", "stash_type")
def _rms_norm(x: Expr, scale: Expr, *, epsilon: float = 1e-5, axis: int = -1) -> tuple[Expr, Expr]:
    return normalised(x, scale, None, epsilon, centres=False, axis=axis)[::2]


@layer("SkipLayerNormalization")
def _skip_norm(
    x: Expr, skip: Expr, scale: Expr, shift: Maybe, bias: Maybe, *, epsilon: float = 1e-12
) -> tuple[Expr, ...]:
    return *normalised(x := total([x, bias, skip]), scale, shift, epsilon, centres=True), x


@layer("SkipSimplifiedLayerNormalization")
def _skip_rms_norm(
    x: Expr, skip: Expr, scale: Expr, bias: Maybe, *, epsilon: float = 1e-12
) -> tuple[Expr, ...]:
    return *normalised(x := total([x, bias, skip]), scale, None, epsilon, centres=False), x


def looked_up(table: Expr, ids: Expr) -> Expr:
    require_shape("it", "a table", table, "rows, columns")
    return table.take(checked(ids, table.shape, 0, wraps=False))


@layer("EmbedLayerNormalization", "mask_index_type", most_inputs=9)
def embed_norm(node: OnnxNode, ids: Expr, *others: Maybe, epsilon: float = 1e-12) -> list[Expr]:
    require_shape("it", "ids", ids, "batch, sequence")
    segments, *_, mask, positions = others
    words, places, scale, shift = needed(node, 2, 3, 5, 6)
    terms = [looked_up(words, ids), looked_up(places, positions or ids.arange(ids.shape[1]))]
    summed = total([*terms, segments and looked_up(needed(node, 4)[0], segments)])
    y, *_ = normalised(summed, scale, shift, epsilon, centres=True)
    counted = mask.equals(1) if mask else ids.full(ids.shape, 0)
    return [y, counted.astype(np.int32).sum(1, keepdims=False), summed]
