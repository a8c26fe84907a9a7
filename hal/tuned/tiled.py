"""GEMM on a GPU's ordinary cores, in tiles that are staged in local memory."""

from functools import partial
from typing import Any

from hal.core import Candidate, Problem, WorkGroups
from hal.kernels.text import read_source
from hal.tuned.gemm import Gemm, summed_as
from hal.tuned.split_k import fills_device
from hal.tuned.tiles import ProductSizes, Tile

_GROUP_SIZE, _SIDE, _VECTOR = 128, 64, 4
# Two slabs or else the sums, and each row's origin.
_LOCAL_BYTES, _LOCAL_BYTES_IF_TALL = 30 << 10, 40 << 10


def candidates(groups: WorkGroups, priority: int) -> list[Candidate]:
    if groups.max_size < _GROUP_SIZE or groups.local_bytes < _LOCAL_BYTES:
        return []
    square = Gemm(name="tiled", tile=partial(_tile, _SIDE, _SIDE))
    narrow, tall = _of_many_rows("tiled_narrow", _SIDE // 2), _of_many_rows("tiled_tall", _SIDE)
    larger = [narrow, tall] if groups.local_bytes >= _LOCAL_BYTES_IF_TALL else [narrow]
    return [
        *square.in_floats(priority),
        square.in_integers(priority),
        *square.with_packed_weights(priority),
        *square.with_split_k(priority + 1),
        *(one for gemm in larger for one in gemm.in_floats(priority + 1)),
        *square.with_winograd(priority + 2),
    ]


def _tile(rows: int, columns: int, problem: Problem[Any]) -> Tile:
    return Tile(
        source=read_source("hal.tuned", "source/tiled_product.c"),
        rows=rows,
        columns=columns * 4 // summed_as(problem).itemsize,
        group_size=_GROUP_SIZE,
        vector=_VECTOR,
    )


def _of_many_rows(name: str, columns: int) -> Gemm:
    """Tiles of twice the rows, where there are enough of them to fill the device."""

    def declines(problem: Problem[Any]) -> str | None:
        sizes = ProductSizes.of(problem)
        if summed_as(problem).itemsize > 4:
            return "it is float64"
        is_fitting = sizes.rows > 2 * _SIDE and (sizes.columns > _SIDE // 2) == (columns == _SIDE)
        return None if is_fitting else "it has few rows, or its columns suit another tile"

    def suits(problem: Problem[Any]) -> bool:
        return fills_device(problem, ProductSizes.of(problem).tiles(2 * _SIDE, columns))

    return Gemm(name=name, tile=partial(_tile, 2 * _SIDE, columns), declines=declines, suits=suits)
