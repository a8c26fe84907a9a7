"""How a matrix product is cut to fit the registers and the caches."""

from __future__ import annotations

from dataclasses import dataclass

from hal.backend import DType, ceil_div, compute_type
from hal_cpu.processor import Vectors

# Rows of a tile by its vectors across, for each number of registers. Sums take three quarters of
# the registers, which is enough to hide the latency of two multiply-add units.
_TILE_ROWS = {32: {4: 6, 3: 8, 2: 12}, 16: {2: 6}}

# A block of A (192 KB), its partial sums (96 KB) and a piece of B (128 KB at most) fit in 512 KB of
# level-2 cache. The first two are in the thread's scratch memory.
_BLOCK_ROWS = 96
_BLOCK_DEPTH_BYTES = 2048
_BLOCK_COLUMN_BYTES = 1024


@dataclass(frozen=True)
class Tiling:
    """The sizes in gemm.h, in elements."""

    tile_rows: int
    tile_vectors: int
    panel: int
    block_rows: int
    block_depth: int
    block_columns: int

    @classmethod
    def choose(cls, vectors: Vectors, dtype: DType, columns: int) -> Tiling:
        """The widest tile that computes at most a sixteenth more columns than the thriftiest."""
        itemsize, shapes = compute_type([dtype]).itemsize, _TILE_ROWS[vectors.count]
        panels = {across: across * vectors.nbytes // itemsize for across in shapes}
        computed = {across: ceil_div(columns, panel) * panel for across, panel in panels.items()}
        across = max(one for one in shapes if computed[one] <= min(computed.values()) * 17 / 16)
        return cls(
            tile_rows=shapes[across],
            tile_vectors=across,
            panel=panels[across],
            block_rows=_BLOCK_ROWS,
            block_depth=_BLOCK_DEPTH_BYTES // itemsize,
            block_columns=_BLOCK_COLUMN_BYTES // itemsize // panels[across] * panels[across],
        )

    @property
    def defines(self) -> dict[str, int]:
        return {name.upper(): size for name, size in vars(self).items()}
