"""Softmax attention: as one operator that stores no scores, and the steps that mask it unfused.

Either way, a NaN or an infinity never comes out from under a mask.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal.base import Array
from hal.core import Body, Case, Layout, Operator, Rounding, Uniform
from hal.ops.arithmetic import Add, Mul
from hal.ops.checks import body_from, require_dtype, require_shape
from hal.ops.elementwise import Elementwise
from hal.ops.fusion import ElementwiseFusion
from hal.ops.terms import Term

WIDEST_HEAD = 512


@dataclass(frozen=True, kw_only=True)
class Attention(Operator):
    """`softmax(score(q @ k, *operands)) @ v`, for inputs that have one stack of matrices.

    A value whose weight is 0 adds nothing, even if it is NaN or infinite.
    """

    name = "hal_attention"
    score: ElementwiseFusion
    zeroes_masked_rows: bool = False
    """Whether a row whose softmax is NaN gives zeros."""
    zeroes_empty_rows: bool = False
    """Whether a row whose scores are all minus infinity gives zeros."""

    def infer(self, q: Layout, k: Layout, v: Layout, *operands: Layout) -> Layout:
        require_dtype(self.name, q, k, kinds="f")
        require_dtype(self.name, v, kinds="f")
        (*stack, queries, depth), (keys, width) = q.shape, v.shape[-2:]
        require_shape(self.name, "keys", k, (*stack, depth, keys))
        require_shape(self.name, "values", v, (*stack, keys, width))
        scores = Layout.dense((*stack, queries, keys), q.dtype)
        self.score.infer(scores, *(x.broadcast(scores.shape) for x in operands))
        return Layout.dense((*stack, queries, width), v.dtype)

    def reference(self, q: Array, k: Array, v: Array, *operands: Array) -> Array:
        (scores,) = self.score.reference(q @ k, *operands)
        powers = np.exp(scores - (highest := scores.max(-1, keepdims=True)))
        weights = powers / powers.sum(-1, keepdims=True)
        if self.zeroes_empty_rows:
            weights = np.where(highest == -np.inf, 0, weights)
        return weighed(np.nan_to_num(weights) if self.zeroes_masked_rows else weights, v)

    def operations(self, q: Layout, k: Layout, v: Layout, *operands: Layout) -> int:
        return 2 * q.shape[-2] * (k.size + v.size)

    def tolerance(self, rounding: Rounding, q: Array, k: Array, v: Array, *operands: Any) -> Array:
        summed = rounding.summed(self.reference(q, k, np.abs(v), *operands), v.shape[-2] + 16)
        return np.asarray(summed + super().tolerance(rounding, q, k, v, *operands))

    @classmethod
    def cases(cls) -> Iterator[Case]:
        terms = (Term(Mul(), (0, 1)), Term(Add(), (3, 2)))
        score = ElementwiseFusion(terms=terms, results=(4,), dtypes=(None,))
        scaled = cls(score=ElementwiseFusion(terms=terms[:1], results=(2,), dtypes=(None,)))
        heads = ((1, 70, 128), (1, 128, 72), (1, 72, 128), Uniform((), 0.05, 0.1))
        yield Case("wide heads", scaled, heads, dtypes=["float32", "float16", "bfloat16"])
        for name, queries in {"several blocks": 37, "one query": 1}.items():
            # A second row is wholly masked, and the others miss whole blocks at either end.
            is_seen = abs(np.arange(450) - 300) < 2 * np.arange(queries)[::-1, None] + 9
            mask = np.where(is_seen, 0, -np.inf).astype("f")
            mask[1:2] = -np.inf
            values = np.random.default_rng(0).uniform(-1, 1, (2, 450, 18)).astype("f")
            values[0, 7, 3], values[0, -1, 5] = np.nan, np.inf  # No query sees them.
            inputs = ((2, queries, 20), (2, 20, 450), values, np.array(0.25, "f"), mask)
            yield Case(name, cls(score=score, zeroes_masked_rows=True), inputs, dtypes=["float32"])


class AddMask(Elementwise):
    """A sum, in which a mask that hides its key prevails over a score of NaN or infinity."""

    name, inputs, kinds, roundings = "hal_add_mask", ("score", "mask"), "f", 1
    hiding = -9984  # The highest of the usual masks is BERT's -10,000, which is this in bfloat16.
    source = f"out = (mask <= {hiding}) & !(score < INFINITY) ? mask : score + mask;"

    def reference(self, score: Array, mask: Array) -> Array:
        return np.where((mask <= self.hiding) & ~(score < np.inf), mask, score + mask)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("plain", cls(), [(2, 3, 37), (3, 1)])
        scores, masks = np.array([[[1], [np.nan], [np.inf]], [[0], [-1e4], [-np.inf]]], "f")
        yield Case("scores that are not finite", cls(), [scores, masks.T], dtypes=["float32"])


@dataclass(frozen=True, kw_only=True)
class MendProduct(Operator):
    """`weights @ values` without the values whose weight is 0, given the plain `product`.

    The two differ only where that is not finite, so little is summed again.
    """

    name = "hal_mend_product"

    def infer(self, product: Layout, weights: Layout, values: Layout) -> Layout:
        require_dtype(self.name, product, weights, values, kinds="f")
        (*stack, rows, columns), depth = product.shape, weights.shape[-1]
        require_shape(self.name, "weights", weights, (*stack, rows, depth))
        require_shape(self.name, "values", values, (*stack, depth, columns))
        return Layout.dense(product.shape, product.dtype)

    def reference(self, product: Array, weights: Array, values: Array) -> Array:
        if (is_finite := np.isfinite(product)).all():
            return product
        return np.where(is_finite, product, weighed(weights, values))

    def portable(self, *inputs: Layout) -> Body:
        return body_from("mend_product", "product", "weights", "values")

    def tolerance(self, rounding: Rounding, product: Array, weights: Array, values: Array) -> Array:
        return rounding.summed(weighed(np.abs(weights), np.abs(values)), weights.shape[-1])

    @classmethod
    def cases(cls) -> Iterator[Case]:
        weights, values = np.tri(4, dtype="f")[None], np.ones((1, 4, 3), "f")
        values[0, 2] = np.nan, np.inf, 2
        with np.errstate(invalid="ignore"):
            inputs = [weights @ values, weights, values]
        yield Case("hidden from two rows", cls(), inputs, dtypes=["float32"])


def weighed(weights: Array, values: Array) -> Array:
    """`weights @ values`, where a weight of 0 gives 0 whatever its value."""
    is_finite = np.isfinite(values)
    sums: Array = weights @ np.where(is_finite, values, 0)
    for key in np.unique(np.nonzero(~is_finite)[-2]):
        weight, value = weights[..., key, None], values[..., key, None, :]
        sums += np.where((weight == 0) | np.isfinite(value), 0, weight * value)
    return sums
