"""Reading a tensor's bits as another dtype, and counting a sequence's n-grams."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hal.base import BFLOAT16, Array, DTypeError, ModelError, UnsupportedError, widened
from hal.core import Case, FilterGeometry, Kernel, KernelOperator, Layout, Passes, Problem
from hal.graph import OnnxNode, onnx_dtype
from hal.kernels.portable import build_portable
from hal.ops.algebra import Expr, total
from hal.ops.composition import rule
from hal.ops.elementwise import Copy
from hal.ops.scatter import scattered


@dataclass(frozen=True, kw_only=True)
class BitCast(KernelOperator):
    """A copy, since a view would be wrong once the passes keep a float in another precision."""

    name, is_exact = "hal_bit_cast", True
    to: DTypeLike

    def infer(self, x: Layout) -> Layout:
        if x.dtype == BFLOAT16:  # The reference could not tell it from float16.
            raise DTypeError("it cannot read the bits of bfloat16")
        if np.dtype(self.to).itemsize != x.dtype.itemsize:
            raise DTypeError(f"{x.dtype} and {self.to} differ in their number of bits")
        return Layout.dense(x.shape, self.to, x.order)

    def reference(self, x: Array) -> Array:
        return widened(x.astype(f"{x.dtype.kind}{np.dtype(self.to).itemsize}").view(self.to))

    def build(self, problem: Problem[Any]) -> Kernel:
        bits = np.dtype(f"u{problem.out.dtype.itemsize}")
        tensors = (*problem.inputs, problem.out)
        x, out = (one.with_layout(replace(one.layout, dtype=bits)) for one in tensors)
        return Passes([build_portable(Problem(Copy(), (x,), (out,)))], problem.outputs)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        floats = np.array([1, -0.0, 3e38], "f")
        yield Case("a float's bits", cls(to="int32"), [floats], dtypes=["float32"])


@rule("BitCast")
def _bit_cast(x: Expr, *, to: int) -> Expr:
    return x.apply(BitCast(to=onnx_dtype(to, "its result")))


@rule("TfIdfVectorizer")
def _tf_idf(node: OnnxNode, x: Expr) -> Expr:
    """On integers."""
    given, mode = node.attributes, node.choice("mode", "TF", "IDF", "TFIDF")
    if "pool_int64s" not in given:
        raise UnsupportedError("strings are not supported")
    places, pool = np.array(given["ngram_indexes"], int), np.array(given["pool_int64s"], int)
    if x.ndim not in (1, 2) or not places.size or places.min() < 0:
        raise ModelError(
            f"it needs one or two axes, not {x.shape}, and indexes that are not negative"
        )
    x.graph.reserve(width := int(places.max()) + 1)
    counts, done = x.full([*x.shape[:-1], width], 0, np.float32), 0
    for size, words in enumerate(np.split(pool, given["ngram_counts"])[1:], start=1):
        own, done = places[done : done + words.size // size], done + words.size // size
        if own.size * size != words.size:
            raise ModelError(f"its pool and its indexes do not fit for n-grams of {size}")
        if given["min_gram_length"] <= size <= given["max_gram_length"] and size <= x.shape[-1]:
            found = _occurrences(x, words.reshape(-1, size), given["max_skip_count"])
            counts = scattered(counts, x.ndim - 1, x.constant(own), found, reduction="add")
    counts = counts.minimum(1) if mode == "IDF" else counts
    if mode == "TF" or "weights" not in given:
        return counts
    return counts * x.constant(np.float32(given["weights"][:width]))


def _occurrences(x: Expr, grams: Array, most_skipped: int) -> Expr:
    size, terms = grams.shape[1], []
    widest = min(max(most_skipped, 0) + 1, (x.shape[-1] - 1) // (size - 1)) if size > 1 else 1
    gaps = range(1, widest + 1)
    x.graph.reserve(2**18 * len(gaps))  # Each adds steps.
    for gap in gaps:
        windows = x.astype(int).windows(FilterGeometry((size,), (1,), (gap,), (0,), (0,)))
        matches = windows[..., None, :].equals(x.constant(grams)).min(-1)
        terms.append(matches.astype(np.float32).sum(-3, -1, keepdims=False))
    return total(terms)
