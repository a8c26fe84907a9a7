"""Matmul and convolution on a device with work-groups."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from hal.core.dtypes import DType, compute_type
from hal.core.integers import ceil_div
from hal.core.kernel import Kernel
from hal.core.problem import Candidate, Problem, Stage
from hal.core.tensor import Tensor
from hal.core.window import Axis, Window
from hal.kernels.binder import Binding
from hal.kernels.compiled import Source, SourceKernel
from hal.kernels.text import read_source
from hal.ops.convolution import Conv2d
from hal.ops.integer_products import IntegerConv2d
from hal.ops.linear import Matmul
from hal.tuned import winograd_passes
from hal.tuned.conditions import allows_unproven, needs_elements, needs_float_matrices
from hal.tuned.integers import bind_integer_conv2d
from hal.tuned.operands import (
    Operands,
    fixed_columns,
    pack_conv2d,
    pack_matmul,
    with_bias_fused,
)
from hal.tuned.split_k import count_parts, needs_parts, split_matmul, sum_parts
from hal.tuned.winograd import WINOGRAD, Winograd


@dataclass(frozen=True, kw_only=True)
class GemmScheme:
    """A way for one work-group to compute a tile of a matrix product.

    `source` has the entry point `product`, written in the terms of product.h, which makes it serve
    both matmul and convolution.
    """

    name: str
    source: str
    tile_rows: int
    panel_bytes: int
    """The width of a tile, in the compute type."""
    halvings: int = 0
    """How often that may be halved, for a product whose columns fit the half."""
    group_size: int
    defines: dict[str, int] = field(default_factory=dict)
    takes_integers: bool = False
    """Whether `source` uses `MULTIPLY_ADD(sum, a, b)` where that is defined."""
    other_tile_rows: tuple[int, ...] = ()
    """Those that `source` also works with, for `hal tune` to try."""

    def candidates(self, priority: int) -> list[Candidate]:
        others = {f"{n}r": replace(self, tile_rows=n)._own(priority) for n in self.other_tile_rows}
        return [
            replace(one, tilings={label: alike[k].build for label, alike in others.items()})
            for k, one in enumerate(self._own(priority))
        ]

    def _own(self, priority: int) -> list[Candidate]:
        integers = Candidate(
            operator=IntegerConv2d.name,
            name=self.name,
            priority=priority,
            build=self._in_integers,
            declines=needs_elements,
            suits=lambda one: (
                allows_unproven(one.device) and one.out.shape[1] > one.operator.groups
            ),
        )
        return [
            *[integers] * self.takes_integers,
            Candidate(
                operator="matmul",
                name=self.name,
                priority=priority,
                build=self._matmul,
                declines=needs_float_matrices,
                fuses=True,
            ),
            Candidate(
                operator="matmul",
                name=f"{self.name}_split",
                algorithm="split",
                priority=priority + 1,
                build=self._split_matmul,
                declines=needs_float_matrices,
                suits=self._suits_split_matmul,
                fuses=True,
            ),
            Candidate(
                operator="conv2d",
                name=self.name,
                algorithm="im2col",
                priority=priority,
                build=self._conv2d,
                declines=needs_elements,
                fuses=True,
            ),
            Candidate(
                operator="conv2d",
                name=f"{self.name}_split",
                algorithm="split",
                priority=priority + 1,
                build=self._split,
                declines=needs_elements,
                suits=self._suits_split,
                fuses=True,
            ),
            *(
                one.candidate(partial(self._winograd, one), priority + 2, f"{self.name}_")
                for one in WINOGRAD
            ),
        ]

    def _matmul(self, problem: Problem[Matmul]) -> Kernel:
        operands = pack_matmul(problem, self._panel(problem.out.dtype, fixed_columns(problem)))
        return self._multiply(operands, problem.out, problem.epilogue)

    def _split_matmul(self, problem: Problem[Matmul]) -> Kernel:
        def multiply(parts: Problem[Matmul]) -> Kernel:
            panel = self._panel(problem.out.dtype, fixed_columns(problem))
            return self._multiply(pack_matmul(parts, panel), parts.out)

        return split_matmul(problem, self._matmul_tiles(problem), multiply)

    def _suits_split_matmul(self, problem: Problem[Matmul]) -> bool:
        """A processor has few units, and is not worth a guard on each product's rows."""
        if self.group_size == 1 or not allows_unproven(problem.device):
            return False
        return not needs_float_matrices(problem) and needs_parts(
            problem, self._matmul_tiles(problem)
        )

    def _matmul_tiles(self, problem: Problem[Matmul]) -> int:
        *stack, rows, columns = problem.out.shape
        panels = ceil_div(columns, self._panel(problem.out.dtype, fixed_columns(problem)))
        return math.prod(stack) * ceil_div(rows, self.tile_rows) * panels

    def _conv2d(self, problem: Problem[Conv2d]) -> Kernel:
        operands = pack_conv2d(problem, self._filter_panel(problem))
        return self.convolve(problem, operands, problem.out, with_bias_fused(problem))

    def _in_integers(self, problem: Problem[IntegerConv2d]) -> Kernel:
        panel = self._panel(np.dtype("f"), problem.out.shape[1] // problem.operator.groups)
        binding, shared, setup, _ = bind_integer_conv2d(problem, panel, np.dtype(np.uint8))
        binding = replace(binding, may_narrow=True)
        words = read_source("hal.tuned", "source/integer_product.h")
        return self._implicit_gemm(binding, setup, (), f"{shared}\n{words}")

    def _winograd(self, method: Winograd, problem: Problem[Conv2d]) -> Kernel:
        return winograd_passes.conv2d(method, self._multiply, self._filter_panel(problem), problem)

    def _split(self, problem: Problem[Conv2d]) -> Kernel:
        parts = count_parts(problem, self._tiles(problem))
        operands = pack_conv2d(problem, self._filter_panel(problem), parts)
        return sum_parts(problem, parts, partial(self.convolve, problem, operands))

    def _suits_split(self, problem: Problem[Conv2d]) -> bool:
        return allows_unproven(problem.device) and needs_parts(problem, self._tiles(problem))

    def _tiles(self, problem: Problem[Conv2d]) -> int:
        batch, filters, height, width = problem.out.shape
        panels = ceil_div(filters, self._filter_panel(problem))
        return panels * ceil_div(batch * height * width, self.tile_rows)

    def _multiply(self, operands: Operands, out: Tensor, epilogue: Sequence[Stage] = ()) -> Kernel:
        panel = operands.inputs["packed"].shape[-1]

        def loops(part: Window) -> Window:
            *stack, rows, columns = part
            panels = Axis(columns.start // panel, ceil_div(columns.end, panel))
            return self._grid(part, Axis(0, _points(stack)), panels, _points([rows]))

        return SourceKernel(
            self._source("matmul.h", panel),
            Binding(inputs=operands.inputs, outputs={"out": out}, may_narrow=True),
            epilogue=epilogue,
            window=Window.over(out.shape, (*[1] * (out.ndim - 1), panel)),
            loops=loops,
            setup=operands.packing,
        )

    def convolve(
        self,
        problem: Problem[Conv2d],
        factors: Operands,
        out: Tensor,
        epilogue: Sequence[Stage] = (),
    ) -> Kernel:
        """The kernel that fills `out` from factors with the shapes that `pack_conv2d` gives."""
        scalars = problem.operator.geometry(problem.inputs[1].shape).arguments
        binding = Binding(
            inputs=factors.inputs, outputs={"out": out}, scalars=scalars, may_narrow=True
        )
        return self._implicit_gemm(binding, factors.packing, epilogue)

    def _implicit_gemm(
        self, binding: Binding, setup: Sequence[Kernel], epilogue: Sequence[Stage], before: str = ""
    ) -> Kernel:
        (groups, *_, panel), out = binding.inputs["packed"].shape, binding.outputs["out"]
        per_group = out.shape[1] // groups

        def loops(part: Window) -> Window:
            images, filters, rows, columns = part
            taken = Axis(filters.start // per_group, ceil_div(filters.end, per_group))
            first, end = (filters.start, filters.end) if groups == 1 else (0, per_group)
            panels = Axis(first // panel, ceil_div(end, panel))
            return self._grid(part, taken, panels, _points([images, rows, columns]))

        return SourceKernel(
            self._source("conv2d.h", panel, before),
            binding,
            epilogue=epilogue,
            window=Window.over(out.shape, (1, panel if groups == 1 else per_group, 1, 1)),
            loops=loops,
            setup=setup,
        )

    def _panel(self, dtype: DType, columns: int | None) -> int:
        widest = self.panel_bytes // compute_type([dtype]).itemsize
        widths = (widest >> halvings for halvings in range(self.halvings + 1))
        return min((width for width in widths if width >= (columns or widest)), default=widest)

    def _filter_panel(self, problem: Problem[Conv2d]) -> int:
        return self._panel(problem.out.dtype, problem.out.shape[1] // problem.operator.groups)

    def _grid(self, part: Window, matrices: Axis, panels: Axis, rows: int) -> Window:
        """The window that product.h describes."""
        bounds = [Axis(axis.start, axis.end, max(axis.end - axis.start, 1)) for axis in part]
        tiles = Axis(0, ceil_div(rows, self.tile_rows))
        return Window(*bounds, matrices, panels, tiles, Axis(0, self.group_size))

    def _source(self, operand: str, panel: int, before: str = "") -> Source:
        headers = read_source("hal.tuned", "source/product.h", f"source/{operand}")
        defines = {"TILE_ROWS": self.tile_rows, "PANEL": panel, **self.defines}
        return Source(f"{before}\n{headers}\n{self.source}", "product", defines, self.group_size)


def _points(axes: Sequence[Axis]) -> int:
    return math.prod(axis.end - axis.start for axis in axes)


TILED = GemmScheme(
    name="tiled",
    source=read_source("hal.tuned", "source/tiled_product.c"),
    tile_rows=64,
    other_tile_rows=(16, 32),
    panel_bytes=256,
    group_size=128,
    takes_integers=True,
)
TILED_LOCAL_BYTES = 16 * (68 * 8 + 256) + 64 * 256  # Both slabs and the results, in float64.
