"""Matrix products, Einsum as a chain of them, and determinants."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from hal.base import ModelError, ShapeError, UnsupportedError, is_float
from hal.core import broadcast_shapes
from hal.ops.algebra import Expr, where
from hal.ops.composition import Matrix, Maybe, OnnxNode, rule
from hal.ops.gathers import take_along
from hal.ops.reduction import ArgMax

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")
_SPREAD = "".join(map(chr, range(1, 32)))  # Labels for the axes of an ellipsis. They sort first.


_MATMUL = rule("MatMul")(lambda a, b: a @ b)


@rule("Gemm")
def gemm(node: OnnxNode, a: Expr, b: Matrix, c: Maybe) -> Expr:
    """On integers, `alpha` and `beta` must be whole."""

    def scaled(term: Expr, name: str) -> Expr:
        if (scale := node.attributes.get(name, 1.0)) == 1:
            return term
        if not is_float(term.dtype) and not scale.is_integer():
            raise UnsupportedError(f"{name}={scale} on {term.dtype} is not supported")
        return term * float(scale)

    a = a.mT if node.attributes.get("transA") and a.ndim > 1 else a
    product = scaled(a @ (b.mT if node.attributes.get("transB") else b), "alpha")
    if not c or node.attributes.get("beta") == 0:
        return product
    return product + scaled(c, "beta").broadcast_to(product.shape)


class _Factor(NamedTuple):
    x: Expr
    labels: str

    @classmethod
    def of(cls, x: Expr, labels: str) -> "_Factor":
        """A label that is repeated takes the diagonal."""
        extents, strides = dict[str, int](), dict.fromkeys(labels, 0)
        for label, extent, stride in zip(labels, x.shape, x.layout.element_strides, strict=True):
            if extents.setdefault(label, extent) != extent:
                raise ShapeError(f"the axes {label} of {x.shape} differ")
            strides[label] += stride
        layout = replace(x.layout, shape=(*extents.values(),), element_strides=(*strides.values(),))
        return cls(x.with_layout(layout), "".join(extents))

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.labels, self.x.shape, strict=True))

    def keeping(self, needed: str) -> "_Factor":
        if not (axes := [k for k, label in enumerate(self.labels) if label not in needed]):
            return self
        kept = "".join(filter(needed.count, self.labels))
        return _Factor(self.x.sum(*axes, keepdims=False), kept)

    def matrices(self, batch: str, rows: str, columns: str, extents: Mapping[str, int]) -> Expr:
        x = self.x.transpose([*map(self.labels.index, batch + rows + columns)])
        sides = [[extents[label] for label in side] for side in (rows, columns)]
        stack = x.shape[: len(batch)]
        x = x.broadcast_to([*stack, *sides[0], *sides[1]])
        return x.reshape(*stack, *map(math.prod, sides))


def _product(a: _Factor, b: _Factor, needed: str) -> _Factor:
    a, b = a.keeping(needed + b.labels), b.keeping(needed + a.labels)
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = ("".join(k for k in shared if (k in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(k for k in one.labels if k not in shared) for one in (a, b))
    both = {k: broadcast_shapes((a.extents[k],), (b.extents[k],))[0] for k in shared}
    extents, labels = a.extents | b.extents | both, batch + rows + columns
    y = a.matrices(batch, rows, summed, extents) @ b.matrices(batch, summed, columns, extents)
    return _Factor(y.reshape(*map(extents.__getitem__, labels)), labels)


def _spelt_out(term: str, rank: int) -> str:
    labels = term.replace("...", _SPREAD[len(_SPREAD) - (rank + 3 - len(term)) :])
    if len(labels) != rank:
        raise ShapeError(f'"{term}" does not fit {rank} axes')
    return labels


@rule("Einsum")
def _einsum(*inputs: Expr, equation: str) -> Expr:
    """The inputs are multiplied from left to right."""
    parsed = _EQUATION.fullmatch(equation.replace(" ", ""))
    if not parsed or parsed[1].count(",") + 1 != len(inputs):
        raise ModelError(f'"{equation}" is no equation for {len(inputs)} inputs')
    terms = list(map(_spelt_out, parsed[1].split(","), (x.ndim for x in inputs)))
    counts = Counter("".join(terms))
    spread = "".join(filter(counts.get, _SPREAD))
    implied = "..." + "".join(sorted(k for k in counts if counts[k] == 1 and k not in _SPREAD))
    output = (implied if parsed[2] is None else parsed[2]).replace("...", spread)
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ModelError(f'the result of "{equation}" must name different axes of the inputs')
    result, *others = map(_Factor.of, inputs, terms)
    for done, factor in enumerate(others, start=2):
        result = _product(result, factor, output + "".join(terms[done:]))
    x, labels = result.keeping(output)
    return x.transpose([*map(labels.index, output)])


@rule("Det", widens=True)
def _determinant(x: Expr) -> Expr:
    """By elimination with pivoting, unrolled: it suits small matrices."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"shape {x.shape} holds no square matrices")
    x.graph.reserve(2**18 * x.shape[-1])  # Each column adds steps.
    result = x.full([*x.shape[:-2], 1, 1], 1)
    while size := x.shape[-1]:
        chosen = abs(x[..., :1]).apply(ArgMax(axis=-2))
        row = take_along(x, chosen.broadcast_to([*x.shape[:-2], 1, size]), x.ndim - 2)
        rest = where(chosen.equals(x.arange(size, 1)[1:]), x[..., :1, :], x[..., 1:, :])
        pivot = row[..., :1]
        result *= where(chosen.equals(0), pivot, -pivot)
        x = rest[..., 1:] - where(pivot.equals(0), 0, rest[..., :1] / pivot) * row[..., 1:]
    return result[..., 0, 0]
