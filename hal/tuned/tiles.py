"""Launching a kernel of product.h, in which a work-group computes one tile of a GEMM."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from hal.base import UnsupportedError
from hal.core import Axis, Kernel, Problem, Stage, Tensor, Window
from hal.kernels.binder import C_TYPES, Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.text import read_source
from hal.ops.linear import Matmul
from hal.ops.packed_weights import PackedMatmul
from hal.symbolic.integers import ceil_div
from hal.tuned.operands import Operands
from hal.tuned.split_k import SHORTEST_PART

WIDEST_LOAD = 16
"""The bytes that one load can take, on every GPU."""


class ProductSizes(NamedTuple):
    """The sizes of a batch of GEMMs, each of a (rows, depth) A and a (depth, columns) B."""

    matrices: int
    rows: int
    columns: int
    depth: int

    @classmethod
    def of(cls, problem: Problem[Any]) -> "ProductSizes":
        """The sizes of a matmul, or of a convolution as an implicit GEMM."""
        (a, b, *_), shape = problem.inputs, problem.out.shape
        if isinstance(problem.operator, Matmul | PackedMatmul):
            return cls(math.prod(shape[:-2]), shape[-2], shape[-1], a.shape[-1])
        (batch, filters, height, width), groups = shape, problem.operator.groups
        return cls(groups, batch * height * width, filters // groups, math.prod(b.shape[1:]))

    def tiles(self, rows: int, columns: int) -> int:
        """How many of this size cover the results."""
        return self.matrices * ceil_div(self.rows, rows) * ceil_div(self.columns, columns)


@dataclass(frozen=True, kw_only=True)
class Tile:
    """The entry point `product`, in the terms of product.h, and what one of its groups computes."""

    source: str
    rows: int
    columns: int
    group_size: int
    defines: Mapping[str, int] = field(default_factory=dict)
    vector: int = 0
    """If given, `source` follows vector_loads.h, and loads so many elements at a time."""
    gathers: bool = True
    """Whether the kernel also takes operands whose vectors are not contiguous or not aligned."""
    shortest_part: int = SHORTEST_PART
    """The fewest terms in one part of a sum under split-K."""

    @property
    def packed_width(self) -> int:
        """The columns of a panel of B."""
        return 1 if self.vector else self.columns

    def count(self, problem: Problem[Any]) -> int:
        return ProductSizes.of(problem).tiles(self.rows, self.columns)

    def multiply(self, operands: Operands, out: Tensor, epilogue: Sequence[Stage] = ()) -> Kernel:
        """The operands are as from `pack_matmul`, or are those of a `PackedMatmul`."""
        a, packed = operands.inputs["a"], operands.inputs["packed"]

        def loops(part: Window) -> Window:
            *stack, rows, columns = part
            panels = Axis(columns.start // self.columns, ceil_div(columns.end, self.columns))
            return self._grid(part, Axis(0, _points(stack)), panels, _points([rows]))

        bits = int(self.defines.get("BITS", 0))
        b = (packed, -1, self.vector * bits // 8) if bits else (packed, -2, self.vector)
        return SourceKernel(
            self._source("matmul.h", (a, -1, self.vector), b),
            Binding(inputs=operands.inputs, outputs={"out": out}, may_narrow=True),
            epilogue=epilogue,
            window=Window.over(out.shape, (*[1] * (out.ndim - 1), self.columns)),
            loops=loops,
            setup=operands.packing,
        )

    def convolve(
        self,
        binding: Binding,
        setup: Sequence[Kernel],
        epilogue: Sequence[Stage] = (),
        before: str = "",
    ) -> Kernel:
        """The binding has `x` and `packed` as from `pack_conv2d`, and a filter's geometry."""
        x, packed, out = binding.inputs["x"], binding.inputs["packed"], binding.outputs["out"]
        groups, channels = packed.shape[0], packed.shape[4]
        per_group = out.shape[1] // groups

        def loops(part: Window) -> Window:
            images, filters, rows, columns = part
            taken = Axis(filters.start // per_group, ceil_div(filters.end, per_group))
            first, end = (filters.start, filters.end) if groups == 1 else (0, per_group)
            panels = Axis(first // self.columns, ceil_div(end, self.columns))
            return self._grid(part, taken, panels, _points([images, rows, columns]))

        if self.vector:  # Finding a tap then takes no division.
            scalars, size = dict(binding.scalars), tuple(map(int, packed.shape[2:4]))
            del scalars["filter_size"]
            binding = replace(
                binding, scalars=scalars, constants={**binding.constants, "filter_size": size}
            )
        a, b = (x[:, :channels], 1, self.vector), (packed, 4, self.vector)
        return SourceKernel(
            self._source("conv2d.h", a, b, before),
            replace(binding, may_narrow=True),
            epilogue=epilogue,
            window=Window.over(out.shape, (1, self.columns if groups == 1 else per_group, 1, 1)),
            loops=loops,
            setup=setup,
        )

    def _grid(self, part: Window, matrices: Axis, panels: Axis, rows: int) -> Window:
        """The window that product.h describes."""
        bounds = [Axis(axis.start, axis.end, max(axis.end - axis.start, 1)) for axis in part]
        tiles = Axis(0, ceil_div(rows, self.rows))
        return Window(*bounds, matrices, panels, tiles, Axis(0, self.group_size))

    def _source(
        self, operand: str, a: tuple[Tensor, int, int], b: tuple[Tensor, int, int], before: str = ""
    ) -> Source:
        """`a` and `b` are the arguments of `lies_in_vectors` for each."""
        headers = ["source/product.h", f"source/{operand}"]
        defines: dict[str, int | str] = {
            "TILE_ROWS": self.rows,
            "PANEL": self.columns,
            "PACKED_WIDTH": self.packed_width,
            **self.defines,
        }
        if self.vector:
            aligned = {"A_IS_ALIGNED": lies_in_vectors(*a), "B_IS_ALIGNED": lies_in_vectors(*b)}
            if not self.gathers and not all(aligned.values()):
                raise UnsupportedError(NOT_IN_VECTORS)
            defines |= {name: int(holds) for name, holds in aligned.items()}
            defines["VECTOR"] = self.vector
            defines["DECODE"] = f"HAL_LOAD_PRIVATE_{C_TYPES[a[0].dtype].format}"
            headers += ["source/vector_loads.h", "source/tile_epilogue.h"]
        text = "\n".join([before, read_source("hal.tuned", *headers), self.source])
        return Source(text, "product", defines, self.group_size)


NOT_IN_VECTORS = f"its operands do not lie along the depth in aligned runs of {WIDEST_LOAD} bytes"


def lies_in_vectors(x: Tensor, axis: int, count: int) -> bool:
    """Whether each `count` neighbours along the axis are adjacent, and aligned for one load."""
    axis, nbytes = axis % x.ndim, min(count * x.dtype.itemsize, WIDEST_LOAD)
    if x.layout.element_strides[axis] != 1 or x.shape[axis] % count:
        return False
    steps = (x.strides[k] for k in range(x.ndim) if k != axis and x.shape[k] > 1)
    start = x.allocation.address if x.allocation.is_borrowed else 0  # The pool's is aligned.
    return not any(bound % nbytes for bound in (*steps, start + x.offset))


def _points(axes: Sequence[Axis]) -> int:
    return math.prod(axis.end - axis.start for axis in axes)
