// A row at a time, at the speed of memory: each weight is unpacked in a register and used once.

enum { COLUMNS_AT_ONCE = 4, AHEAD = 4096 };  // In bytes of weights.

// `row` is in chunks, and has zeros up to the end of the last block.
FUSING void multiply_columns(const hal_arguments* args, const chunk* row, hal_index first,
                             hal_index last, real* results) {
  FUSE vector sums[COLUMNS_AT_ONCE] = {0};
  const hal_uint8* upcoming = args->packed.data + first * args->packed.stride[0] + AHEAD;
  const scales_element* scales = args->scales.data + first * args->scales.stride[0];
  for (hal_index block = 0; block < args->packed.shape[1]; ++block, row += CHUNKS) {
    __builtin_prefetch(scales + block * COLUMNS_AT_ONCE + AHEAD * 2 / BLOCK);
    vector parts[COLUMNS_AT_ONCE];
    UNROLLED (part, CHUNKS) {
      __builtin_prefetch(upcoming), upcoming += COLUMNS_AT_ONCE * LANES;
      UNROLLED (j, COLUMNS_AT_ONCE) {
        const chunk weights = unpack(args, min(first + j, last), block, part);
        parts[j] = part ? parts[j] + row[part].even * weights.even : row[part].even * weights.even;
        parts[j] += row[part].odd * weights.odd;
      }
    }
    UNROLLED (j, COLUMNS_AT_ONCE) sums[j] += parts[j] * scale_of(args, min(first + j, last), block);
  }
  UNROLLED (j, COLUMNS_AT_ONCE) *(vector*)(results + j * LANES) = sums[j];
}

HAL_KERNEL(packed_gemv) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis columns = HAL_WINDOW.axes[1];
  const hal_index depth = args.a.shape[1];
  real* const staged = hal_scratch();
  HAL_FOR(0, row) {
    for (hal_index first = 0; first < args.packed.shape[1] * BLOCK; first += CHUNK) {
      real run[CHUNK] = {0};
      const hal_index count = min(depth - first, CHUNK);
      VECTORISED for (hal_index k = 0; k < count; ++k) run[k] =
          a_get(&args.a, (const hal_index[]){row, first + k});
      VECTORISED for (int k = 0; k < LANES; ++k) staged[first + k] = run[2 * k],
                                                                staged[first + LANES + k] =
                                                                    run[2 * k + 1];
    }
    for (hal_index first = columns.start; first < columns.end; first += LANES) {
      const hal_index count = min(columns.end - first, LANES);
      real lanes[(LANES + COLUMNS_AT_ONCE) * LANES] ALIGNED;
      for (hal_index j = 0; j < count; j += COLUMNS_AT_ONCE)
        multiply_columns(&args, (const chunk*)staged, first + j, columns.end - 1,
                         lanes + j * LANES);
      VECTORISED for (hal_index j = 0; j < count; ++j) {
        real sum = 0;
        UNROLLED (lane, LANES) sum += lanes[j * LANES + lane];
        hal_finish(&args, (const hal_index[]){row, first + j}, sum);
      }
    }
  }
}
