"""Matmul and convolution on a device with work-groups, as kernels of product.h."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from hal.base import DType, UnsupportedError, compute_type
from hal.core import Candidate, Case, Kernel, Layout, Problem, Stage, Tensor
from hal.kernels.binder import Binding
from hal.kernels.text import read_source
from hal.ops.convolution import Conv2d
from hal.ops.integer_products import IntegerConv2d
from hal.ops.linear import Matmul
from hal.ops.packed_weights import ByteMatmul, PackedMatmul
from hal.symbolic.integers import ceil_div
from hal.tuned import winograd_passes
from hal.tuned.conditions import needs_elements, needs_float_matrices
from hal.tuned.integers import bind_integer_conv2d
from hal.tuned.operands import (
    Operands,
    filters_by_group,
    fixed_columns,
    pack_conv2d,
    pack_matmul,
    with_bias_fused,
)
from hal.tuned.packing import pack_along_depth
from hal.tuned.product_cases import product_cases
from hal.tuned.split_k import count_parts, needs_parts, split_matmul, sum_parts
from hal.tuned.tiles import ProductSizes, Tile, lies_in_vectors
from hal.tuned.winograd import WINOGRAD, Winograd

Product = TypeVar("Product", Matmul, Conv2d)
_NOTHING = Layout.dense(0, np.dtype(np.uint8))


@dataclass(frozen=True, kw_only=True)
class Gemm:
    """The candidates that one kernel of product.h makes. Each function takes any of their problems.

    With a `Tile.vector`, all of them read the same copy of a layer's weights, in their own dtype.
    """

    name: str
    tile: Callable[[Problem[Any]], Tile]
    declines: Callable[[Problem[Any]], str | None] = lambda problem: None
    suits: Callable[[Problem[Any]], bool] = lambda problem: True
    cases: Sequence[Case] = field(default_factory=product_cases)

    def in_floats(self, priority: int) -> list[Candidate]:
        whole = partial(self._candidate, name=self.name, priority=priority, fuses=True)
        return [whole(Matmul, self._matmul), whole(Conv2d, self._conv2d, algorithm="im2col")]

    def with_split_k(self, priority: int) -> list[Candidate]:
        name, suits = f"{self.name}_split", self._leaves_units_idle
        split = partial(
            self._candidate, name=name, algorithm="split", priority=priority, fuses=True
        )
        return [split(Matmul, self._split_matmul, suits), split(Conv2d, self._split_conv2d, suits)]

    def with_winograd(self, priority: int) -> list[Candidate]:
        prefix = f"{self.name}_"
        return [one.candidate(partial(self._winograd, one), priority, prefix) for one in WINOGRAD]

    def in_integers(self, priority: int) -> Candidate:
        def has_columns(problem: Problem[IntegerConv2d]) -> bool:
            return problem.out.shape[1] > problem.operator.groups

        return self._candidate(
            IntegerConv2d, self._integers, has_columns, name=self.name, priority=priority
        )

    def with_packed_weights(self, priority: int) -> list[Candidate]:
        return [
            self._candidate(kind, self._packed, name=self.name, priority=priority, fuses=True)
            for kind in (PackedMatmul, ByteMatmul)
        ]

    def _candidate(
        self,
        operator: type[Matmul | Conv2d | IntegerConv2d | PackedMatmul],
        build: Callable[[Problem[Any]], Kernel],
        pays: Callable[[Problem[Any]], bool] = lambda problem: True,
        **options: Any,
    ) -> Candidate:
        needs = needs_float_matrices if operator is Matmul else needs_elements

        def declines(problem: Problem[Any]) -> str | None:
            return needs(problem) or self.declines(problem)

        def suits(problem: Problem[Any]) -> bool:
            return not declines(problem) and self.suits(problem) and pays(problem)

        cases = [case for case in self.cases if type(case.operator) is operator]
        return Candidate(
            operator=operator.name,
            build=build,
            declines=declines,
            suits=suits,
            cases=cases,
            **options,
        )

    def _leaves_units_idle(self, problem: Problem[Any]) -> bool:
        """A processor has few units, and is not worth a guard on each matmul's rows."""
        tile = self.tile(problem)
        if tile.group_size == 1 and isinstance(problem.operator, Matmul):
            return False
        is_sparse = needs_parts(problem, tile.count(problem))
        return is_sparse and ProductSizes.of(problem).depth >= 2 * tile.shortest_part

    def _matmul(self, problem: Problem[Matmul]) -> Kernel:
        problem, packing = _with_weights_for(tile := self.tile(problem), problem)
        return tile.multiply(_matrices(tile, problem, packing), problem.out, problem.epilogue)

    def _split_matmul(self, problem: Problem[Matmul]) -> Kernel:
        tile = self.tile(problem)
        step = _step(tile, problem.inputs[0].shape[-1])
        parts = count_parts(problem, tile.count(problem), step, tile.shortest_part)
        problem, packing = _with_weights_for(tile, problem)
        return split_matmul(
            problem, parts, lambda one: tile.multiply(_matrices(tile, one, packing), one.out)
        )

    def _conv2d(self, problem: Problem[Conv2d]) -> Kernel:
        return _convolve(self.tile(problem), problem, 1, problem.out, with_bias_fused(problem))

    def _split_conv2d(self, problem: Problem[Conv2d]) -> Kernel:
        tile = self.tile(problem)
        step = _step(tile, problem.inputs[1].shape[1])
        parts = count_parts(problem, tile.count(problem), step, tile.shortest_part)
        return sum_parts(problem, parts, partial(_convolve, tile, problem, parts))

    def _winograd(self, method: Winograd, problem: Problem[Conv2d]) -> Kernel:
        return winograd_passes.conv2d(method, self.tile(problem), problem)

    def _integers(self, problem: Problem[IntegerConv2d]) -> Kernel:
        tile, byte = self.tile(problem), np.dtype(np.uint8)
        binding, shared, setup, _ = bind_integer_conv2d(problem, tile.packed_width, byte)
        words = read_source("hal.tuned", "source/integer_product.h")
        return tile.convolve(binding, setup, before=f"{shared}\n{words}")

    def _packed(self, problem: Problem[PackedMatmul]) -> Kernel:
        tile, block = self.tile(problem), int(problem.operator.block(problem.inputs[1]))
        if block % tile.vector:
            raise UnsupportedError(f"its blocks are no multiples of {tile.vector}")
        inputs = dict(zip(("a", "packed", "scales", "zeros"), problem.inputs, strict=True))
        tile = replace(
            tile, defines={**tile.defines, "BLOCK": block, "BITS": problem.operator.bits}
        )
        return tile.multiply(Operands(inputs, []), problem.out, problem.epilogue)


def _with_weights_for(
    tile: Tile, problem: Problem[Product]
) -> tuple[Problem[Product], list[Kernel]]:
    """The problem with its operands' depth fastest in memory, and what must run before each use.

    A tile that gathers reads a matrix that may change where it lies, since a copy costs more.
    """
    (a, b, *bias), is_matmul = problem.inputs, isinstance(problem.operator, Matmul)
    depth = b.ndim - 2 if is_matmul else 1
    if not tile.vector or (is_matmul and tile.gathers and not b.is_frozen):
        return problem, []
    step, packing = _step(tile, b.shape[depth]), list[Kernel]()
    if b.shape[depth] > 1 and not lies_in_vectors(b, depth, step):
        b, packing = pack_along_depth(b, depth, problem.scratch)
    if is_matmul and not tile.gathers and not lies_in_vectors(a, -1, step):
        # A scratch tensor of its own, even if B's has the same layout.
        a, more = pack_along_depth(a, a.ndim - 1, lambda one: problem.scratch(one, _NOTHING))
        packing += more
    return replace(problem, inputs=(a, b, *bias)), packing


def _matrices(tile: Tile, problem: Problem[Matmul], packing: list[Kernel]) -> Operands:
    """The operands of `pack_matmul`. A tile with vectors has panels of one column: views."""
    if not tile.vector:
        return pack_matmul(problem, tile.columns)
    a, b = (x.broadcast_to((*problem.out.shape[:-2], *x.shape[-2:])) for x in problem.inputs)
    return Operands({"a": a, "packed": b.mT[..., None]}, packing)


def _convolve(
    tile: Tile, problem: Problem[Conv2d], parts: int, out: Tensor, epilogue: Sequence[Stage] = ()
) -> Kernel:
    if tile.vector:
        problem, packing = _with_weights_for(tile, problem)
        filters = filters_by_group(problem, parts).transpose(0, 1, 3, 4, 2)
        inputs = {"x": problem.inputs[0], "packed": filters[..., None]}
    else:
        inputs, packing = pack_conv2d(problem, tile.columns, parts)
    scalars = problem.operator.geometry(problem.inputs[1].shape).arguments
    binding = Binding(inputs=inputs, outputs={"out": out}, scalars=scalars)
    return tile.convolve(binding, packing, epilogue)


def _step(tile: Tile, channels: int) -> int:
    """The most channels that one of the tile's loads can take."""
    return tile.vector if tile.vector and not channels % tile.vector else 1


@dataclass(frozen=True, kw_only=True)
class GemmScheme:
    """A way for one work-group to compute a tile of a GEMM, from panels of B.

    `source` has the entry point `product`, written in the terms of product.h, which makes it serve
    both matmul and convolution.
    """

    name: str
    source: str
    tile_rows: int
    panel_bytes: int
    """The width of a tile, in the compute type."""
    halvings: int = 0
    """How often the width may be halved, for a GEMM whose columns fit the half better."""
    other_tiles: tuple[tuple[int, int], ...] = ()
    """Further pairs of `tile_rows` and `panel_bytes` to choose from."""
    group_size: int
    defines: dict[str, int] = field(default_factory=dict)
    takes_integers: bool = False
    """Whether `source` uses `MULTIPLY_ADD(sum, a, b)` where that is defined."""
    other_tile_rows: tuple[int, ...] = ()
    """Other values of `tile_rows` that `source` works with, for `hal tune` to try."""

    def candidates(self, priority: int) -> list[Candidate]:
        with_rows = partial(replace, self, other_tiles=())
        others = {f"{n}r": with_rows(tile_rows=n)._own(priority) for n in self.other_tile_rows}
        return [
            replace(one, tilings={label: alike[k].build for label, alike in others.items()})
            for k, one in enumerate(self._own(priority))
        ]

    def _own(self, priority: int) -> list[Candidate]:
        gemm = Gemm(name=self.name, tile=self._tile, cases=())
        return [
            *[gemm.in_integers(priority)] * self.takes_integers,
            *gemm.in_floats(priority),
            *gemm.with_split_k(priority + 1),
            *gemm.with_winograd(priority + 2),
        ]

    def _tile(self, problem: Problem[Any]) -> Tile:
        if isinstance(problem.operator, Matmul):
            columns = fixed_columns(problem)
        else:
            columns = problem.out.shape[1] // problem.operator.groups
        shapes = [(self.tile_rows, self.panel_bytes >> k) for k in range(self.halvings + 1)]
        itemsize = summed_as(problem).itemsize

        def cost(shape: tuple[int, int]) -> int:  # Reading A again costs an eighth of a tile.
            return ceil_div((columns or 0) * itemsize, shape[1]) * (8 * shape[1] + self.panel_bytes)

        rows, nbytes = min([*shapes, *self.other_tiles], key=cost)
        return Tile(
            source=self.source,
            rows=rows,
            columns=nbytes // itemsize,
            group_size=self.group_size,
            defines=self.defines,
        )


def summed_as(problem: Problem[Any]) -> DType:
    if isinstance(problem.operator, IntegerConv2d):
        return np.dtype(np.int32)
    return compute_type([problem.out.dtype])
