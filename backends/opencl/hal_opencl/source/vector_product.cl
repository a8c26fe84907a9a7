// A tile of the core's product.h on a processor. One work-item keeps all of its TILE_ROWS x
// TILE_VECTORS sums in vector registers, broadcasts elements of A from where they lie, and streams
// the panel of B. There are no barriers and no local memory, which a processor only emulates.

enum { LANES = VECTOR_BYTES / sizeof(real), TILE_VECTORS = PANEL / LANES };
typedef real vector __attribute__((ext_vector_type(LANES)));

#ifndef MULTIPLY_ADD
#define MULTIPLY_ADD(sum, a, b) sum += a * b
#endif

#define EACH_ROW HAL_UNROLL for (int i = 0; i < TILE_ROWS; ++i)
#define ADD_RUN(is_present)                                                                \
  for (hal_index channel = 0; channel < tile.channels; ++channel, b += TILE_VECTORS) {     \
    EACH_ROW {                                                                             \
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
  EACH_ROW {
    locate(&origins[i], &args, &HAL_WINDOW, &tile, min(tile.first_row + i, tile.rows - 1));
    HAL_UNROLL for (int j = 0; j < TILE_VECTORS; ++j) sums[i][j] = 0;
  }

  // If all rows have their first and last taps, each tap lies equally far from each row's first.
  hal_index firsts[TILE_ROWS], offsets[TILE_ROWS];
  bool is_interior = true;
  EACH_ROW
    is_interior &= reach(&args, origins[i], 0, &firsts[i]) &
                   reach(&args, origins[i], tile.taps - 1, &offsets[i]);
  for (hal_index tap = 0, shifted; tap < tile.taps; ++tap) {
    bool present[TILE_ROWS], is_whole = true;
    if (is_interior) {
      reach(&args, origins[0], tap, &shifted);
      EACH_ROW
        offsets[i] = firsts[i] + (shifted - firsts[0]);
    } else {
      EACH_ROW
        is_whole &= present[i] = reach(&args, origins[i], tap, &offsets[i]);
    }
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
  EACH_ROW {
    HAL_UNROLL for (int j = 0; j < TILE_VECTORS; ++j) rows[i].vectors[j] = sums[i][j];
  }
  const hal_index first = tile.panel * PANEL, columns = min(tile.columns - first, PANEL);
  for (int i = 0; i < min(tile.rows - tile.first_row, TILE_ROWS); ++i) {
    HAL_INDEPENDENT for (hal_index j = 0; j < columns; ++j) {
      finish(&args, &tile, origins[i], first + j, rows[i].elements[j]);
    }
  }
}
