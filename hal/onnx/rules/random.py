"""Random numbers: a hash of a key and of each element's place, so that all devices agree.

The key is a hidden last input of these nodes: fresh entropy, and a count of the evaluations.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hal.base import Array, DType, finfo
from hal.core import Layout, Shape
from hal.graph import OnnxNode, OnnxRule, Symbol, onnx_dtype
from hal.ops.algebra import Expr
from hal.ops.checks import require_dtype, require_shape
from hal.ops.composition import Count, rule
from hal.ops.gathers import grid, raveled
from hal.ops.scan import CumulativeSum

FIRST_KEY = Symbol.constant(np.zeros(2, np.int64))
_GOLDEN = 0x9E3779B97F4A7C15  # The constants are those of SplitMix64, by Steele, Lea and Flood.


def split(key: Array) -> list[Array]:
    """A key for a loop's later trips, and one for this."""
    return [np.array([key[0], x]) for x in np.random.default_rng(key[1]).integers(2**63, size=2)]


def _mixed(state: Expr, number: Expr | int) -> Expr:
    z = state + (state.like(number) + 1) * _GOLDEN
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


def _uniform(node: OnnxNode, shape: Shape, dtype: DType, draw: int = 0) -> Expr:
    """Numbers in [0, 1), with no more bits than `dtype` holds, and as float32 at least."""
    key = Expr(node.graph, node.given[-1]).astype(np.uint64)
    if "seed" in node.attributes:
        stream = key.like(int.from_bytes(struct.pack("d", node.attributes["seed"])))
    else:
        stream = _mixed(key[0], node.attributes["stream"])
    places = raveled(grid(key, shape), shape).astype(np.uint64) if shape else 0
    bits = _mixed(_mixed(_mixed(stream, key[1]), draw), places)
    digits = finfo(np.dtype(dtype)).nmant + 1
    return (bits >> (64 - digits)).astype(np.promote_types(dtype, "f")) * 2.0**-digits


def _between(node: OnnxNode, shape: Shape, dtype: DType) -> Expr:
    low, high = float(node.attributes.get("low", 0)), float(node.attributes.get("high", 1))
    return _uniform(node, shape, dtype) * (high - low) + low


def _normal(node: OnnxNode, shape: Shape, dtype: DType) -> Expr:
    """Normal numbers, by the Box-Muller transform."""
    first, second = (_uniform(node, shape, np.promote_types(dtype, "f"), k) for k in range(2))
    standard = ((1 - first).log() * -2).sqrt() * (second * math.tau).call("cos")
    return standard * float(node.attributes.get("scale", 1)) + float(node.attributes.get("mean", 0))


def _dtype(node: OnnxNode, default: DType) -> DType:
    return onnx_dtype(node.attributes["dtype"], "dtype") if "dtype" in node.attributes else default


def _drawing(op_type: str, draw: Callable[[OnnxNode, Shape, DType], Expr]) -> OnnxRule:
    def lower(node: OnnxNode, first: Expr, *others: Expr) -> Expr:
        like = first.layout if others else Layout.dense(node.attributes["shape"], np.float32)
        require_dtype("it", like := replace(like, dtype=_dtype(node, like.dtype)), kinds="f")
        return draw(node, like.shape, like.dtype).astype(like.dtype)

    return rule(op_type)(lower)


def _bernoulli(node: OnnxNode, x: Expr, key: Expr) -> Expr:
    require_dtype("it", x, kinds="f")
    return (_uniform(node, x.shape, x.wide.dtype) < x.wide).astype(_dtype(node, x.dtype))


def _multinomial(node: OnnxNode, x: Expr, key: Expr, *, sample_size: Count = 1) -> Expr:
    require_shape("it", "an input", x := x.wide, "batch, classes")
    sums = (x - x.max(1)).exp().apply(CumulativeSum(axis=1))[:, None]
    drawn = _uniform(node, (x.shape[0], sample_size, 1), x.dtype) * sums[..., -1:]
    return (sums[..., :-1] <= drawn).astype(_dtype(node, np.dtype(np.int32))).sum(2, keepdims=False)


RULES = [
    *(_drawing(f"RandomUniform{like}", _between) for like in ("", "Like")),
    *(_drawing(f"RandomNormal{like}", _normal) for like in ("", "Like")),
    rule("Bernoulli")(_bernoulli),
    rule("Multinomial")(_multinomial),
]
