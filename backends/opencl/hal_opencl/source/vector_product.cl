// A tile of the core's product.h on a processor. One work-item keeps all of its TILE_ROWS x
// TILE_VECTORS sums in vector registers, broadcasts elements of A from where they lie, and streams
// the panel of B. There are no barriers and no local memory, which a processor only emulates.

enum { LANES = VECTOR_BYTES / sizeof(real), TILE_VECTORS = PANEL / LANES };
typedef real vector __attribute__((ext_vector_type(LANES)));

#ifndef MULTIPLY_ADD
#define MULTIPLY_ADD(sum, a, b) sum += a * b
#endif

#define ADD_RUN(is_present)                                                                \
  for (hal_index channel = 0; channel < tile.channels; ++channel, b += TILE_VECTORS) {     \
    HAL_UNROLL for (int i = 0; i < TILE_ROWS; ++i) {                                       \
      const real element = factor_load(&args, offsets[i] + channel * tile.channel_stride); \
      const real a = is_present ? element : 0;                                             \
      HAL_UNROLL for (int j = 0; j < TILE_VECTORS; ++j) MULTIPLY_ADD(sums[i][j], a, b[j]); \
    }                                                                                      \
  }

HAL_GROUP_KERNEL(product) {
#pragma OPENCL FP_CONTRACT ON
  const hal_arguments args = HAL_ARGUMENTS;
  job tile;
  begin(&tile, &args, &HAL_WINDOW);
  __global const vector* b = (__global const vector*)tile.b;

  // Rows beyond the last repeat it, and are not stored.
  row_origin origins[TILE_ROWS];
  vector sums[TILE_ROWS][TILE_VECTORS];
  HAL_UNROLL for (int i = 0; i < TILE_ROWS; ++i) {
    locate(&origins[i], &args, &HAL_WINDOW, &tile, min(tile.first_row + i, tile.rows - 1));
    HAL_UNROLL for (int j = 0; j < TILE_VECTORS; ++j) sums[i][j] = 0;
  }

  for (hal_index tap = 0; tap < tile.taps; ++tap) {
    hal_index offsets[TILE_ROWS];
    bool present[TILE_ROWS];
    HAL_UNROLL for (int i = 0; i < TILE_ROWS; ++i) present[i] =
        reach(&args, origins[i], tap, &offsets[i]);
    bool is_whole = true;
    HAL_UNROLL for (int i = 0; i < TILE_ROWS; ++i) is_whole &= present[i];
    if (is_whole) {  // A masked element is slow to broadcast.
      ADD_RUN(true)
    } else {
      ADD_RUN(present[i])
    }
  }

  // The sums leave the registers here, so that the epilogue can be a loop.
  union {
    vector vectors[TILE_VECTORS];
    real elements[PANEL];
  } rows[TILE_ROWS];
  HAL_UNROLL for (int i = 0; i < TILE_ROWS; ++i) {
    HAL_UNROLL for (int j = 0; j < TILE_VECTORS; ++j) rows[i].vectors[j] = sums[i][j];
  }
  const hal_index first = tile.panel * PANEL, columns = min(tile.columns - first, PANEL);
  for (int i = 0; i < min(tile.rows - tile.first_row, TILE_ROWS); ++i) {
    HAL_INDEPENDENT for (hal_index j = 0; j < columns; ++j) {
      finish(&args, &tile, origins[i], first + j, rows[i].elements[j]);
    }
  }
}
