// The epilogue of an integer convolution. Beside a byte, a compiler would take four vectors of sums
// at once, or else narrow ones. So bytes are widened before its arithmetic and narrowed after it.

#define PADDING(args) zero_load((args)->zero.data)
#define FINISH_RUN finish_bytes

typedef union {
  integers all;
  hal_int32 each[LANES];
} both_ways;

#define LANE_OF(x, axis) , x##_lanes.each[lane]
#define WIDENED(x, axis)        \
  const both_ways x##_lanes = { \
      load_bytes(args->x.data + x##_offset(&args->x, point + axis), (x##_element)(-1) < 0)};

HAL_FUNCTION void finish_vector(const hal_arguments* args, const hal_index* point,
                                const real* sums) {
  HAL_BYTE_OPERANDS(WIDENED)
  union {
    hal_result_type each[LANES];
    integers all;
  } results;
  VECTORISED_IN_REGISTERS for (int lane = 0; lane < LANES; ++lane) {
    const hal_index at[] = {point[0], point[1] + lane, point[2], point[3]};
    results.each[lane] = hal_result(args, at, sums[lane] HAL_BYTE_OPERANDS(LANE_OF));
  }
  out_element* to = args->out.data + out_offset(&args->out, point);
  if (sizeof(out_element) == 1 && args->out.stride[1] == 1) return store_bytes(to, results.all);
  VECTORISED_IN_REGISTERS for (int lane = 0; lane < LANES; ++lane) {
    out_store(to + lane * args->out.stride[1], results.each[lane]);
  }
}

#define COPIED(x)                              \
  const x##_element x##_copy = *given->x.data; \
  own.x.data = &x##_copy;

// As pixels.h's finish_run. A last vector overlaps the one before.
HAL_FUNCTION void finish_bytes(const hal_arguments* given, hal_index* point, hal_index run,
                               hal_index count, const real* sums, hal_index pitch) {
  // A store of bytes may alias anything but these copies, which so stay in registers.
  hal_arguments own = *given;
  HAL_SCALAR_OPERANDS(COPIED)
  const hal_index first = point[1], left = point[3];
  HAL_ROLLED for (hal_index next = 0; count >= LANES && next < count; next += LANES) {
    const hal_index k = min(next, count - LANES);
    HAL_ROLLED for (hal_index i = 0; i < run; ++i) finish_vector(
        &own, (const hal_index[]){point[0], first + k, point[2], left + i}, sums + i * pitch + k);
  }
  HAL_ROLLED for (hal_index i = 0; count < LANES && i < run; ++i) {
    HAL_ROLLED for (hal_index k = 0; k < count; ++k) hal_store_result(
        &own, (const hal_index[]){point[0], first + k, point[2], left + i}, sums[i * pitch + k]);
  }
}
