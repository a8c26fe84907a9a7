// Weights of 4 bits, read where they lie. A vector of bytes holds a chunk of a column: its even
// weights in their low halves, and its odd ones in the high.

enum { CHUNK = 2 * LANES, CHUNKS = BLOCK / CHUNK };

typedef struct {
  vector even, odd;
} chunk;

static const real LEVELS[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

HAL_FUNCTION vector as_reals(integers wide) { return __builtin_convertvector(wide, vector); }

// Less the block's zero point, but not yet scaled.
HAL_FUNCTION chunk unpack(const hal_arguments* args, hal_index column, hal_index block, int part) {
  const hal_index at[] = {column, block};
  const integers bytes = load_bytes(
      args->packed.data + column * args->packed.stride[0] + block * (BLOCK / 2) + part * LANES,
      false);
  const real zero = ZERO_IS_SHARED ? zeros_load(args->zeros.data) : zeros_get(&args->zeros, at);
  if (LANES == 16) {  // A vector holds all 16 levels, and a permutation reads just 4 bits.
    const vector levels = *(const vector*)LEVELS - zero;
    const lane_numbers numbers = __builtin_convertvector(bytes, lane_numbers);
    return (chunk){shuffled(levels, numbers), shuffled(levels, numbers >> 4)};
  }
  return (chunk){as_reals(bytes & 15) - zero, as_reals(bytes >> 4) - zero};
}

HAL_FUNCTION real scale_of(const hal_arguments* args, hal_index column, hal_index block) {
  return scales_get(&args->scales, (const hal_index[]){column, block});
}
