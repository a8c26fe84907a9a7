// The blocked product that carries matmul and convolution: rows of A times packed panels of B.
//
// B is packed as [panel][depth][PANEL]. A block of A, BLOCK_ROWS x BLOCK_DEPTH, is fetched once and
// meets up to BLOCK_COLUMNS of B while it is in cache.
//
// The including file defines `struct job`, and the three functions that are declared below.

// A block of A, as tile.h takes it.
typedef struct {
  const real* rows[BLOCK_ROWS];
  hal_index offsets[BLOCK_DEPTH];
  real copy[BLOCK_ROWS * BLOCK_DEPTH] ALIGNED;  // For one that cannot be read in place.
} operand;

typedef struct {
  operand a;
  real partial[BLOCK_COLUMNS / PANEL][BLOCK_ROWS * PANEL], complete[TILE_ROWS * PANEL];
} workspace;
_Static_assert(sizeof(workspace) <= SCRATCH_BYTES, "");

// Up to this depth, B stays in cache, and it is the stores that wait for memory.
enum { SHALLOW = 64 };
enum { STREAMING_AHEAD = 4096 };  // In bytes, where B passes once.

typedef struct job job;

// Describes rows [row, row + rows) of A over [start, start + depth).
HAL_FUNCTION void fetch(job* job, hal_index row, hal_index rows, hal_index start, hal_index depth,
                        operand* a);

// Takes the finished sums, PANEL apart, of some rows of the block that was fetched last.
HAL_FUNCTION void finish(const job* job, hal_index row_in_block, hal_index rows, hal_index column,
                         hal_index columns, const real* sums);

// Where the results after those of the block's `rows` will lie, if they fill memory without gaps.
HAL_FUNCTION const void* later_results(const job* job, hal_index rows);

HAL_FUNCTION void space_offsets(operand* a, hal_index depth, hal_index step) {
  for (hal_index k = 0, offset = 0; k < depth; ++k, offset += step) a->offsets[k] = offset;
}

// One block of the result, over the whole depth. `column` is a multiple of PANEL. The next block
// starts at `next_column`.
HAL_FUNCTION void multiply_block(job* job, hal_index row, hal_index rows, hal_index column,
                                 hal_index columns, hal_index next_column, const real* packed,
                                 hal_index total_depth) {
  workspace* work = hal_scratch();
  const hal_index panels = (columns + PANEL - 1) / PANEL, panel_size = total_depth * PANEL;
  const tiling tiles = tiling_of(rows);
  const real* const next_block = packed + next_column * total_depth;
  packed += column * total_depth;

  for (hal_index start = 0; start < total_depth; start += BLOCK_DEPTH) {
    const hal_index depth = min(total_depth - start, BLOCK_DEPTH);
    const bool is_last = start + depth == total_depth;
    fetch(job, row, rows, start, depth, &work->a);
    const char* results = total_depth <= SHALLOW ? later_results(job, rows) : 0;
    const int pace = rows <= FEW_ROWS ? PANEL_BYTES
                     : results        ? min(TILE_ROWS * PANEL_BYTES / depth, 64 * PREFETCHES)
                                      : tiles.pace;
    for (hal_index panel = 0; panel < panels; ++panel) {
      const real* b = packed + panel * panel_size + start * PANEL;
      const real* next = panel + 1 < panels ? b + panel_size
                         : is_last          ? next_block
                                            : packed + (start + depth) * PANEL;
      const hal_index first = column + panel * PANEL, width = columns - panel * PANEL;
      for (int tile = 0, done = 0, height; tile < tiles.count; ++tile, done += height) {
        height = height_of(tiles, tile);
        const char* upcoming = results ? results + (panel * rows + done) * PANEL_BYTES
                                       : (const char*)next + tile * pace * depth;
        if (rows <= FEW_ROWS) upcoming = (const char*)b + STREAMING_AHEAD;
        real* sums = work->partial[panel] + done * PANEL;
        multiply_tile(height, work->a.rows + done, work->a.offsets, b, depth, start ? sums : 0,
                      is_last ? work->complete : sums, upcoming, pace);
        if (!is_last) continue;
        if (width >= PANEL) {  // With a constant width, the epilogue has no scalar tail.
          finish(job, done, height, first, PANEL, work->complete);
        } else {
          finish(job, done, height, first, width, work->complete);
        }
      }
    }
  }
}

// Columns [first, end) of the product's `total_rows` rows.
HAL_FUNCTION void multiply(job* job, hal_index total_rows, hal_index first, hal_index end,
                           const real* packed, hal_index total_depth) {
  for (hal_index column = first; column < end; column += BLOCK_COLUMNS) {
    const hal_index columns = min(end - column, BLOCK_COLUMNS);
    for (hal_index row = 0, rows; row < total_rows; row += rows) {
      rows = next_piece(total_rows - row, BLOCK_ROWS);
      const hal_index next_column = row + rows < total_rows ? column : column + columns;
      multiply_block(job, row, rows, column, columns, next_column, packed, total_depth);
    }
  }
}
