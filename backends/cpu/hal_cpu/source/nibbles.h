// Weights of 4 bits, read where they lie. A vector of bytes holds a chunk of a column: its even
// weights in their low halves, and its odd ones in the high.

enum { CHUNK = 2 * LANES, CHUNKS = BLOCK / CHUNK };

typedef struct {
  vector even, odd;
} chunk;

// Less the block's zero point, but not yet scaled.
HAL_FUNCTION chunk unpack(const hal_arguments* args, hal_index column, hal_index block, int part) {
  const hal_index at[] = {column, block};
  const integers bytes = load_bytes(
      args->packed.data + column * args->packed.stride[0] + block * (BLOCK / 2) + part * LANES,
      false);
  const real zero = ZERO_IS_SHARED ? zeros_load(args->zeros.data) : zeros_get(&args->zeros, at);
  return (chunk){as_reals(bytes & 15) - zero, as_reals(bytes >> 4) - zero};
}

HAL_FUNCTION real scale_of(const hal_arguments* args, hal_index column, hal_index block) {
  return scales_get(&args->scales, (const hal_index[]){column, block});
}
