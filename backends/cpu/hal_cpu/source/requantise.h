// The epilogue of an integer convolution. Beside a byte, a compiler would take four vectors of sums
// at once, or else narrow ones. So bytes are widened before its arithmetic and narrowed after it.

#define PADDING(args) zero_load((args)->zero.data)
#define FINISH_PIXEL finish_pixel

typedef union {
  integers all;
  hal_int32 each[LANES];
} both_ways;

#define LANE_OF(x, axis) , x##_lanes.each[lane]
#define WIDENED(x, axis)        \
  const both_ways x##_lanes = { \
      load_bytes(args->x.data + x##_offset(&args->x, point + axis), (x##_element)(-1) < 0)};

HAL_FUNCTION void store_bytes(void* to, integers wide) {
  typedef hal_uint8 narrow __attribute__((vector_size(LANES), aligned(1), may_alias));
#if defined(__AVX2__) && VECTOR_BYTES == 32
  typedef hal_int64 halves __attribute__((vector_size(32)));
  halves firsts = {0x0c080400, 0, 0x0c080400};  // The first byte of each word, in each half.
  __asm__("vpshufb %0, %1, %0" : "+x"(firsts) : "x"(wide));
  __asm__("vpermd %0, %1, %0" : "+x"(firsts) : "x"((halves){4ll << 32}));
  *(narrow*)to = (narrow)firsts[0];
#else
  *(narrow*)to = __builtin_convertvector(wide, narrow);
#endif
}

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

// A last vector overlaps the one before.
HAL_FUNCTION void finish_pixel(const hal_arguments* args, hal_index* point, hal_index count,
                               const real* sums) {
  const hal_index first = point[1];
  HAL_ROLLED for (hal_index next = 0; next < count; next += count < LANES ? 1 : LANES) {
    const hal_index k = count < LANES ? next : min(next, count - LANES);
    point[1] = first + k;
    if (count >= LANES) {
      finish_vector(args, point, sums + k);
    } else {
      hal_store_result(args, point, sums[k]);
    }
  }
}
