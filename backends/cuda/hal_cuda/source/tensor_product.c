// A tile of the core's product.h on tensor cores, for convolution with channels last.
//
// In memory, `packed` has each filter's weights together, as an image has a pixel's channels. So a
// stage of shared memory is one line of 128 bytes for each row of A, and then one for each filter.
// While four warps multiply a quarter of the tile each, the next stages are on their way.
//
// With IS_SPLIT, a float is the sum of two tf32 numbers, and a product is three of theirs. That is
// as exact as float32, since the fourth is below its rounding.

enum {
  LINE_BYTES = 128,
  CHUNKS = LINE_BYTES / 16,  // What a thread copies at a time, and a block's width.
  CHUNK = 16 / sizeof(x_element),
  STEP = CHUNKS * CHUNK,
  LINES_AT_ONCE = HAL_GROUP_SIZE / CHUNKS,
  STAGE_BYTES = (TILE_ROWS + PANEL) * LINE_BYTES,
  DOWN = TILE_ROWS / 2 / 16,  // A warp's multiplications.
  ACROSS = PANEL / 2 / 8,
  RESULT_PITCH = PANEL + 8,  // The spare columns spread a warp's stores over the banks.
};

// Each of eight neighbouring lines has its chunks in another order, so a block meets all banks.
HAL_FUNCTION int place_of(int stage, int line, int chunk) {
  return stage * STAGE_BYTES + line * LINE_BYTES + (chunk ^ line % CHUNKS) * 16;
}

// Beyond the depth it closes an empty batch, so that batches and steps keep their count.
HAL_FUNCTION void start_step(const hal_arguments* args, const job* tile, const row_origin* origins,
                             hal_index step) {
  const int chunk = HAL_LOCAL_ID % CHUNKS, first = HAL_LOCAL_ID / CHUNKS, stage = step % STAGES;
  const hal_index depth = tile->taps * tile->channels, k = min(step * STEP + chunk * CHUNK, depth);
  const hal_index entry = k < depth ? k : 0;
  const hal_index tap = entry / tile->channels, channel = entry % tile->channels;
  if (step * STEP < depth) {
    HAL_UNROLL for (int i = 0; i < TILE_ROWS / LINES_AT_ONCE; ++i) {
      const int line = first + i * LINES_AT_ONCE;
      hal_index offset;
      const bool is_present = reach(args, origins[line], tap, &offset) & (k < depth);
      start_copy(place_of(stage, line, chunk), args->x.data + offset + channel, is_present);
    }
    HAL_UNROLL for (int j = 0; j < PANEL / LINES_AT_ONCE; ++j) {
      const int line = first + j * LINES_AT_ONCE;
      start_copy(place_of(stage, TILE_ROWS + line, chunk), tile->b + line * depth + entry,
                 k < depth);
    }
  }
  close_batch();
}

// Four blocks, and what rounding them to tf32 has left over.
HAL_FUNCTION void load_factors(word* high, word* low, int place) {
  load_blocks(high, place);
  HAL_UNROLL for (int k = 0; k < (IS_HALF ? 0 : 4); ++k) {
    const float value = as_number(high[k]);
    high[k] = round_to_tf32(value);
    if (IS_SPLIT) low[k] = round_to_tf32(value - as_number(high[k]));
  }
}

HAL_FUNCTION void multiply_stage(float sums[DOWN][ACROSS][4], int stage, int top, int left) {
  const int lane = HAL_LOCAL_ID % 32;
  HAL_UNROLL for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
    word a[DOWN][4], a_low[DOWN][4], b[ACROSS * 2], b_low[ACROSS * 2];
    HAL_UNROLL for (int i = 0; i < DOWN; ++i) {
      load_factors(a[i], a_low[i], place_of(stage, top + 16 * i + lane % 16, chunk + lane / 16));
    }
    HAL_UNROLL for (int j = 0; j < ACROSS; j += 2) {
      const int line = TILE_ROWS + left + 8 * (j + lane / 16) + lane % 8;
      load_factors(b + 2 * j, b_low + 2 * j, place_of(stage, line, chunk + lane / 8 % 2));
    }
    HAL_UNROLL for (int i = 0; i < DOWN; ++i) {
      HAL_UNROLL for (int j = 0; j < ACROSS; ++j) {
        if (IS_SPLIT) multiply_add(sums[i][j], a_low[i], b + 2 * j);
        if (IS_SPLIT) multiply_add(sums[i][j], a[i], b_low + 2 * j);
        multiply_add(sums[i][j], a[i], b + 2 * j);
      }
    }
  }
}

// Splitting an infinity gives NaN, and rounding may overflow. So a sum of floats that is not finite
// is done again without tensor cores.
HAL_FUNCTION float sum_plainly(const hal_arguments* args, const job* tile, row_origin origin,
                               int filter) {
  const packed_element* weight = tile->b + filter * tile->taps * tile->channels;
  float sum = 0;
  for (hal_index tap = 0; tap < tile->taps && sum == sum; ++tap) {
    hal_index offset;
    const bool is_present = reach(args, origin, tap, &offset);
    _Pragma("unroll 1") for (hal_index channel = 0; channel < tile->channels; ++channel) {
      sum += (is_present ? factor_load(args, offset + channel) : 0) * packed_load(weight++);
    }
  }
  return sum;
}

HAL_GROUP_KERNEL(product) {
  HAL_LOCAL row_origin origins[TILE_ROWS];
  const hal_arguments args = HAL_ARGUMENTS;
  job tile;
  begin(&tile, &args, &HAL_WINDOW);
  const int item = HAL_LOCAL_ID, lane = item % 32, warp = item / 32;
  const int top = warp / 2 * (TILE_ROWS / 2), left = warp % 2 * (PANEL / 2);

  // Rows beyond the last repeat it, and are not stored.
  if (item < TILE_ROWS)
    locate(&origins[item], &args, &HAL_WINDOW, &tile, min(tile.first_row + item, tile.rows - 1));
  HAL_BARRIER();

  float sums[DOWN][ACROSS][4] = {{{0}}};
  for (int step = 0; step < STAGES - 1; ++step) start_step(&args, &tile, origins, step);
  for (hal_index step = 0; step * STEP < tile.taps * tile.channels; ++step) {
    AWAIT_BATCHES(STAGES - 2);
    HAL_BARRIER();  // This stage has arrived, and no warp still reads the one before.
    start_step(&args, &tile, origins, step + STAGES - 1);
#if IS_SPLIT
    // Tensor cores round their sums towards zero, so the long sum is kept outside them.
    float part[DOWN][ACROSS][4] = {{{0}}};
    multiply_stage(part, step % STAGES, top, left);
    HAL_UNROLL for (int k = 0; k < DOWN * ACROSS * 4; ++k) {
      sums[k / 4 / ACROSS][k / 4 % ACROSS][k % 4] += part[k / 4 / ACROSS][k / 4 % ACROSS][k % 4];
    }
#else
    multiply_stage(sums, step % STAGES, top, left);
#endif
  }

  // Through shared memory the epilogue can be a loop, in which neighbours store adjacent columns.
  float* results = (float*)shared_memory;
  HAL_BARRIER();
  HAL_UNROLL for (int i = 0; i < DOWN; ++i) {
    HAL_UNROLL for (int j = 0; j < ACROSS; ++j) {
      HAL_UNROLL for (int k = 0; k < 4; ++k) {
        const int row = top + 16 * i + 8 * (k / 2) + lane / 4;
        results[row * RESULT_PITCH + left + 8 * j + 2 * (lane % 4) + k % 2] = sums[i][j][k];
      }
    }
  }
  HAL_BARRIER();
  const int filter = item % PANEL;
  const hal_index column = tile.panel * PANEL + filter;
  if (column >= tile.columns) return;
  for (int i = item / PANEL; i < min(tile.rows - tile.first_row, TILE_ROWS);
       i += HAL_GROUP_SIZE / PANEL) {
    float sum = results[i * RESULT_PITCH + filter];
    if (!IS_HALF && !(fabs(sum) < INFINITY)) sum = sum_plainly(&args, &tile, origins[i], filter);
    finish(&args, &tile, origins[i], column, sum);
  }
}
