// The blocked product that carries matmul and convolution: rows of A times packed panels of B.
//
// B is packed as [panel][depth][PANEL]. A tile of TILE_ROWS x TILE_VECTORS sums stays in registers,
// which leaves one register for each vector of B and one for an element of A. A block of A,
// BLOCK_ROWS x BLOCK_DEPTH, is fetched once and meets up to BLOCK_PANELS panels while it is in
// cache. Every sum runs through the depth in order, whatever tile or block it falls in.
//
// The including file defines `struct job`, and `fetch` and `finish` as declared below.

enum {
  BLOCK_PANELS = BLOCK_COLUMNS / PANEL,
  PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES,
  PREFETCH_BYTES = min(PANEL_BYTES, 64),  // For each step of the depth.
};

typedef struct {
  const real* data;
  hal_index row_stride, depth_stride;
} operand;

typedef struct job job;

// Rows [row, row + rows) of A over [start, start + depth): in place, or copied to `scratch`.
HAL_FUNCTION operand fetch(const job* job, hal_index row, hal_index rows, hal_index start,
                           hal_index depth, real* scratch);

// Takes the finished sums of `rows` rows, PANEL apart, from `column` on.
HAL_FUNCTION void finish(const job* job, hal_index row, hal_index rows, hal_index column,
                         hal_index columns, const real* sums);

HAL_FUNCTION void multiply_rows(const int rows, operand a, const real* b, hal_index depth,
                                const real* from, real* to, const char* upcoming) {
  FUSE vector sums[TILE_ROWS][TILE_VECTORS];
  UNROLLED (i, rows) {
    UNROLLED (j, TILE_VECTORS)
      sums[i][j] = from ? ((const vector*)(from + i * PANEL))[j] : (vector){0};
  }
  for (const real* end = b + depth * PANEL; b < end; b += PANEL, a.data += a.depth_stride) {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += PREFETCH_BYTES;
    UNROLLED (i, rows) {
      UNROLLED (j, TILE_VECTORS) sums[i][j] += a.data[i * a.row_stride] * ((const vector*)b)[j];
    }
  }
  UNROLLED (i, rows) {
    UNROLLED (j, TILE_VECTORS) ((vector*)(to + i * PANEL))[j] = sums[i][j];
  }
}

// The micro-kernel: to = from + a * b, where a null `from` is zero.
FUSING void multiply_tile(int rows, const real* a, hal_index row_stride, hal_index depth_stride,
                          const real* b, hal_index depth, const real* from, real* to,
                          const char* upcoming) {
  const operand tile = {a, row_stride, depth_stride};
  UNROLLED (fewer, TILE_ROWS) {
    if (rows == TILE_ROWS - fewer)
      multiply_rows(TILE_ROWS - fewer, tile, b, depth, from, to, upcoming);
  }
}

// The size of the next piece, when `left` is cut into the fewest even pieces of at most `most`.
HAL_FUNCTION hal_index next_piece(hal_index left, hal_index most) {
  const hal_index pieces = (left + most - 1) / most;
  return (left + pieces - 1) / pieces;
}

// One block of the result, over the whole depth. `column` is a multiple of PANEL.
HAL_FUNCTION void multiply_block(const job* job, hal_index row, hal_index rows, hal_index column,
                                 hal_index columns, const real* packed, hal_index total_depth) {
  real* scratch = hal_scratch();
  real(*partial)[BLOCK_ROWS * PANEL] = (void*)(scratch + BLOCK_ROWS * BLOCK_DEPTH);
  _Static_assert(BLOCK_ROWS * (BLOCK_DEPTH + BLOCK_COLUMNS) * sizeof(real) <= SCRATCH_BYTES, "");
  real complete[TILE_ROWS * PANEL] ALIGNED;
  const hal_index panels = (columns + PANEL - 1) / PANEL, panel_size = total_depth * PANEL;
  const hal_index tiles = (rows + TILE_ROWS - 1) / TILE_ROWS;
  const hal_index short_tile = rows / tiles, long_tiles = rows % tiles;
  packed += column * total_depth;

  for (hal_index start = 0; start < total_depth; start += BLOCK_DEPTH) {
    const hal_index depth = min(total_depth - start, BLOCK_DEPTH);
    const bool is_last = start + depth == total_depth;
    const operand a = fetch(job, row, rows, start, depth, scratch);
    for (hal_index panel = 0; panel < panels; ++panel) {
      const real* b = packed + panel * panel_size + start * PANEL;
      // While the tiles share this piece of B, each prefetches some of the next.
      const real* next = panel + 1 < panels ? b + panel_size
                         : is_last          ? packed
                                            : packed + (start + depth) * PANEL;
      for (hal_index tile = 0, done = 0; tile < tiles; ++tile) {
        const hal_index height = short_tile + (tile < long_tiles);
        const hal_index ahead = min(tile * PREFETCH_BYTES, PANEL_BYTES - PREFETCH_BYTES) * depth;
        real* sums = partial[panel] + done * PANEL;
        multiply_tile(height, a.data + done * a.row_stride, a.row_stride, a.depth_stride, b, depth,
                      start ? sums : 0, is_last ? complete : sums, (const char*)next + ahead);
        if (is_last) {
          finish(job, row + done, height, column + panel * PANEL,
                 min(columns - panel * PANEL, PANEL), complete);
        }
        done += height;
      }
    }
  }
}

// Columns [first, end) of the product's `total_rows` rows.
HAL_FUNCTION void multiply(const job* job, hal_index total_rows, hal_index first, hal_index end,
                           const real* packed, hal_index total_depth) {
  for (hal_index column = first; column < end; column += BLOCK_PANELS * PANEL) {
    const hal_index columns = min(end - column, BLOCK_PANELS * PANEL);
    for (hal_index row = 0, rows; row < total_rows; row += rows) {
      rows = next_piece(total_rows - row, BLOCK_ROWS);
      multiply_block(job, row, rows, column, columns, packed, total_depth);
    }
  }
}
