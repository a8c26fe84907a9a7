// A tile of product.h on a GPU. The group walks the depth in slabs of SLAB, staging A and B in
// local memory; while it multiplies one slab, the next is on its way into registers.
//
// Each work-item keeps ROWS_EACH x COLUMNS_EACH sums, which reads 12 values from local memory for
// 32 multiply-adds. Neighbouring work-items fetch along the depth, where channels-last is adjacent.

enum {
  SLAB = 16,
  ACROSS = 16,  // Work-items across a tile, and along a slab.
  DOWN = HAL_GROUP_SIZE / ACROSS,
  ROWS_EACH = TILE_ROWS / DOWN,
  COLUMNS_EACH = PANEL / ACROSS,
  B_EACH = SLAB * PANEL / HAL_GROUP_SIZE,
};

#ifndef MULTIPLY_ADD
#define MULTIPLY_ADD(sum, a, b) sum = fma(a, b, sum)
#endif

HAL_GROUP_KERNEL(product) {
  // The four spare columns spread a slab's stores over the banks, and keep rows aligned.
  HAL_LOCAL real a_slab[SLAB][TILE_ROWS + 4] __attribute__((aligned(16)));
  HAL_LOCAL real b_slab[SLAB * PANEL] __attribute__((aligned(16)));
  HAL_LOCAL real results[TILE_ROWS][PANEL] __attribute__((aligned(16)));
  const hal_arguments args = HAL_ARGUMENTS;
  job tile;
  begin(&tile, &args, &HAL_WINDOW);
  const hal_index depth = tile.taps * tile.channels;
  const int item = HAL_LOCAL_ID, across = item % ACROSS, down = item / ACROSS;
  const hal_index first_row = tile.first_row + down * ROWS_EACH;

  // Rows beyond the last repeat it, and are not stored.
  row_origin origins[ROWS_EACH];
  HAL_UNROLL for (int i = 0; i < ROWS_EACH; ++i) {
    locate(&origins[i], &args, &HAL_WINDOW, &tile, min(first_row + i, tile.rows - 1));
  }

  real sums[ROWS_EACH][COLUMNS_EACH] = {{0}};
  for (hal_index start = 0; start < depth + SLAB; start += SLAB) {
    real a_next[ROWS_EACH], b_next[B_EACH];
    const hal_index k = start + across, tap = k / tile.channels, channel = k % tile.channels;
    HAL_UNROLL for (int i = 0; i < ROWS_EACH; ++i) {
      hal_index offset;
      const bool present = reach(&args, origins[i], tap, &offset) & (k < depth);
      a_next[i] = present ? factor_load(&args, offset + channel * tile.channel_stride) : 0;
    }
    HAL_UNROLL for (int j = 0; j < B_EACH; ++j) {
      const hal_index at = start * PANEL + j * HAL_GROUP_SIZE + item;
      b_next[j] = at < depth * PANEL ? tile.b[at] : 0;
    }

    if (start) {
      HAL_UNROLL for (int step = 0; step < SLAB; ++step) {
        HAL_UNROLL for (int i = 0; i < ROWS_EACH; ++i) {
          HAL_UNROLL for (int j = 0; j < COLUMNS_EACH; ++j) {
            MULTIPLY_ADD(sums[i][j], a_slab[step][down * ROWS_EACH + i],
                         b_slab[step * PANEL + across * COLUMNS_EACH + j]);
          }
        }
      }
    }

    HAL_BARRIER();
    HAL_UNROLL for (int i = 0; i < ROWS_EACH; ++i) a_slab[across][down * ROWS_EACH + i] = a_next[i];
    HAL_UNROLL for (int j = 0; j < B_EACH; ++j) b_slab[j * HAL_GROUP_SIZE + item] = b_next[j];
    HAL_BARRIER();
  }

  // Through local memory the epilogue can be a loop, in which neighbours store adjacent columns.
  HAL_UNROLL for (int i = 0; i < ROWS_EACH; ++i) {
    HAL_UNROLL for (int j = 0; j < COLUMNS_EACH; ++j)
        results[down * ROWS_EACH + i][across * COLUMNS_EACH + j] = sums[i][j];
  }
  HAL_BARRIER();
  const hal_index first_column = tile.panel * PANEL;
  for (int i = down; i < min(tile.rows - tile.first_row, TILE_ROWS); i += DOWN) {
    row_origin origin;
    locate(&origin, &args, &HAL_WINDOW, &tile, tile.first_row + i);
    for (int j = across; j < min(tile.columns - first_column, PANEL); j += ACROSS) {
      finish(&args, &tile, origin, first_column + j, results[i][j]);
    }
  }
}
