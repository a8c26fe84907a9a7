"""Convolution as an implicit product on tensor cores. It has not yet run on a GPU."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

import hal
from hal.backend import (
    BFLOAT16,
    Candidate,
    Conv2d,
    GemmScheme,
    Operands,
    Problem,
    ceil_div,
    count_parts,
    filters_by_group,
    needs_elements,
    needs_parts,
    packed_once,
    read_source,
    sum_parts,
    with_bias_fused,
)

FIRST_ARCHITECTURE = 80
"""It brought tf32 and asynchronous copies."""

_CHUNK_BYTES, _LINE_BYTES = 16, 128  # Of tensor_product.c.
_STAGES = 3  # The largest tile then takes 96 KB and its rows' origins; some cards give only 99.
_TILES = ((128, 128), (128, 64), (64, 64))


def are_asked_for() -> bool:
    style = os.environ.get("HAL_CUDA_KERNELS", "").strip().lower()
    if style not in ("", "tiled", "tensor"):
        raise hal.ConfigError(f'HAL_CUDA_KERNELS must be "tiled" or "tensor", not {style!r}')
    return style == "tensor"


@dataclass(frozen=True)
class TensorCores:
    instructions: str = read_source("hal_cuda", "source/tensor_cores.h")

    def candidates(self) -> list[Candidate]:
        return [
            Candidate(
                operator="conv2d",
                name="tensor",
                algorithm="im2col",
                priority=105,
                build=self._whole,
                declines=_declines,
                fuses=True,
                takes_bfloat16=True,
            ),
            Candidate(
                operator="conv2d",
                name="tensor_split",
                algorithm="split",
                priority=106,
                build=self._split,
                declines=_declines,
                suits=lambda problem: needs_parts(problem, _count(problem, _TILES[-1])),
                fuses=True,
                takes_bfloat16=True,
            ),
        ]

    def _whole(self, problem: Problem[Conv2d]) -> hal.Kernel:
        for tile in _larger_tiles(problem):
            with suppress(hal.UnsupportedError):  # The card has too little shared memory for it.
                return self._in_tiles(problem, tile)
        return self._in_tiles(problem, _TILES[-1])

    def _in_tiles(self, problem: Problem[Conv2d], tile: tuple[int, int]) -> hal.Kernel:
        operands, scheme = _pack(problem, tile[1]), self._scheme(problem, tile)
        return scheme.convolve(problem, operands, problem.out, with_bias_fused(problem))

    def _split(self, problem: Problem[Conv2d]) -> hal.Kernel:
        tile, chunk = _TILES[-1], _CHUNK_BYTES // problem.out.dtype.itemsize
        parts = count_parts(problem, _count(problem, tile), chunk)
        operands, scheme = _pack(problem, tile[1], parts), self._scheme(problem, tile)
        return sum_parts(problem, parts, partial(scheme.convolve, problem, operands))

    def _scheme(self, problem: Problem[Conv2d], tile: tuple[int, int]) -> GemmScheme:
        rows, filters = tile
        return GemmScheme(
            name="tensor",
            source=f"{self.instructions}\n{read_source('hal_cuda', 'source/tensor_product.c')}",
            tile_rows=rows,
            panel_bytes=4 * filters,
            group_size=128,
            defines={
                "IS_HALF": int(problem.out.dtype.itemsize == 2),
                "IS_BFLOAT16": int(problem.out.dtype == BFLOAT16),
                "IS_SPLIT": int(_needs_three_products(problem)),
                "STAGES": _STAGES,
                "HAL_SHARED_BYTES": _STAGES * (rows + filters) * _LINE_BYTES,
            },
        )


def _declines(problem: Problem[Conv2d]) -> str | None:
    x, w, *_ = problem.inputs
    if x.dtype == np.float64:
        return "it is float64"
    start = (x.device.address(x.allocation.handle) or 0) + x.offset
    steps = [x.strides[axis] for axis in (0, 2, 3) if x.shape[axis] > 1]
    bounds = [start, *steps, w.shape[1] * x.dtype.itemsize]
    if x.layout.element_strides[1] != 1 or any(bound % _CHUNK_BYTES for bound in bounds):
        return f"its channels are not last, in aligned runs of {_CHUNK_BYTES} bytes"
    return needs_elements(problem)


def _needs_three_products(problem: Problem[Conv2d]) -> bool:
    return problem.out.dtype == np.float32 and problem.operator.precision != "tf32"


def _count(problem: Problem[Conv2d], tile: tuple[int, int]) -> int:
    (batch, filters, height, width), groups = problem.out.shape, problem.operator.groups
    return groups * ceil_div(filters // groups, tile[1]) * ceil_div(batch * height * width, tile[0])


def _larger_tiles(problem: Problem[Conv2d]) -> list[tuple[int, int]]:
    """Those above the smallest that the filters fill, and that leave no multiprocessor idle."""
    # Three products keep two sets of sums, and there are no registers for two of the largest.
    tiles = _TILES[1:-1] if _needs_three_products(problem) else _TILES[:-1]
    filters = problem.out.shape[1] // problem.operator.groups
    return [
        tile
        for tile in tiles
        if -filters % tile[1] < _TILES[-1][1] and not needs_parts(problem, _count(problem, tile))
    ]


def _pack(problem: Problem[Conv2d], panel: int, parts: int = 1) -> Operands:
    """As `pack_conv2d`, but in the filters' own dtype, and with each filter's weights together."""
    x, filters = problem.inputs[0], filters_by_group(problem, parts).transpose(0, 1, 3, 4, 2)
    groups, count, *patch = filters.shape
    spare = -count % panel

    def configure() -> hal.Kernel:
        out = x.device.empty((groups, count + spare, *patch), x.dtype)
        zero, padding = x.device.tensor(x.dtype.type(0)), ((0, 0), (0, spare), *[(0, 0)] * 3)
        return x.device.kernel("pad", filters, zero, padding=padding, out=out)

    padded, packing = packed_once(filters, ("rows", panel), configure)
    packed = padded.reshape(groups, -1, panel, *patch).transpose(0, 1, 3, 4, 5, 2)
    return Operands({"x": x, "packed": packed}, packing)
