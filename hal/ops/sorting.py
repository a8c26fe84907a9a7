"""Sorting lines of items, or finding the first few items of each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hal.base import Array, DType, ShapeError, compute_type, is_float
from hal.core import Case, Kernel, KernelOperator, Layout, Passes, Problem, Scalar, Uniform, Window
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.ops.algebra import Expr
from hal.ops.checks import body_source, require_shape
from hal.symbolic.extent import computed
from hal.symbolic.integers import ceil_div

_LANES, _GPU_PIECE = 16, 16
_LONGER = 64  # If few items are kept, a lane scans so many pieces, and keeps only their best.
_LANE_BYTES = 2048  # The pieces of all lanes then fit the level-1 cache.


@dataclass(frozen=True, kw_only=True)
class Sort(KernelOperator):
    """The indices of the first `count` items of each line, in sorted order.

    An item has one or more keys. Equal items keep their order, and NaN is larger than any number.
    """

    name, is_exact = "hal_sort", True
    count: int
    descends: bool = False
    gives_places: bool = True
    """If not, each item has one key, and the result has those keys."""

    def infer(self, x: Layout) -> Layout:
        require_shape(self.name, "x", x, ("lines", "items", "keys" if self.gives_places else 1))
        if not 0 <= self.count <= x.shape[1]:
            raise ShapeError(f"it cannot take {self.count} of {x.shape[1]} elements")
        return Layout.dense((x.shape[0], self.count), np.int64 if self.gives_places else x.dtype)

    def reference(self, x: Array) -> Array:
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        if not self.gives_places:
            ranks = 2 * ranks - (np.signbit(x) & (x == 0))
        ranks = -ranks if self.descends else ranks
        places = np.broadcast_to(np.arange(x.shape[1]), x.shape[:2])
        order = np.lexsort([places, *np.moveaxis(ranks, 2, 0)[::-1]])[:, : self.count]
        return np.asarray(order if self.gives_places else np.take_along_axis(x[..., 0], order, 1))

    def build(self, problem: Problem[Any]) -> Kernel:
        (x,), groups = problem.inputs, problem.device.work_groups
        (lines, length, depth), has_places = x.shape, self.gives_places
        key, place = _key_type(x.dtype), np.dtype(np.int32 if length < 2**30 else np.int64)
        lanes, most = _LANES, _LANE_BYTES // max(key.itemsize, 4) // (1 + has_places)
        if groups and groups.is_gpu_like:
            lanes, most = 1, _GPU_PIECE
        defines: dict[str, int | str] = {
            "LANES": lanes,
            "MOST": most,
            "IS_FLOAT": int(is_float(x.dtype)),
            "NUMBER": "x_value" if is_float(x.dtype) else "key",
            "LAST_KEY": f"((key){np.iinfo(key).max}u)",
            "HAS_PLACES": int(has_places),
            "HAS_MORE_KEYS": int(depth != 1),
        }
        keeps_few = depth == 1 and 2 * self.count <= most and self.count < length
        spans = [most * _LONGER if keeps_few else most]
        while spans[-1] < length:
            spans.append(2 * spans[-1])
        side = lines * length if spans[1:] else 1
        scratch = Layout.dense([2 * side], key), Layout.dense([2 * side * has_places or 1], place)
        keys, places = problem.scratch(*scratch)
        outputs = {"out": problem.out, "keys": keys, "places": places}
        source = Source(body_source("sort"), "sort", defines)

        def one_pass(number: int, span: int) -> Kernel:
            # The first pass has one piece for each run, with room for more items than it keeps.
            room = computed(min, 2 * self.count + _LANES, most) if keeps_few else most
            kept = computed(min, span, self.count) if number else computed(min, room, length)
            runs, pieces = ceil_div(length, span), ceil_div(kept, most)
            scalars: dict[str, Scalar] = {
                "span": span,
                "runs": runs,
                "pieces": pieces,
                "size": computed(min, most, kept),
                "from": number % 2 * side,
                "to": (1 - number % 2) * side,
                "is_first": not number,
                "is_last": span == spans[-1],
                "inversion": np.int8(-1 if self.descends else 0).astype(key),
            }
            binding = Binding(inputs={"x": x}, outputs=outputs, scalars=scalars)
            window = Window.over([ceil_div(lines * runs * pieces, lanes), 1])
            return SourceKernel(source, binding, window=window)

        return Passes([one_pass(*one) for one in enumerate(spans)], problem.outputs)

    @classmethod
    def cases(cls) -> Iterator[Case]:
        yield Case("the largest", cls(count=6, descends=True), [(3, 1100, 1)], dtypes=["float32"])
        tied = [Uniform((3, 141, 2), 0, 4)]
        yield Case("ties in two keys", cls(count=141), tied, dtypes=["int64"])
        keys = cls(count=1100, gives_places=False)
        yield Case("the keys of long lines", keys, [(7, 1100, 1)], dtypes=["float32"])


def _key_type(dtype: DType) -> DType:
    if is_float(dtype):
        return np.dtype(f"i{compute_type([dtype]).itemsize}")
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


def sorted_along(x: Expr, axis: int, count: int, **options: bool) -> Expr:
    """The result of a `Sort` of each line along an axis."""
    *others, length = (lines := x.moveaxis(axis, -1)).shape
    first = lines.reshape(math.prod(others), length, 1).apply(Sort(count=count, **options))
    return first.reshape(*others, count).moveaxis(-1, axis)
