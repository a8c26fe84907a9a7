// A vector of bytes, each in a lane of 32 bits. GCC would widen them in several steps.

typedef hal_int32 integers __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

HAL_FUNCTION integers load_bytes(const void* from, bool is_signed) {
  integers wide;
#if defined(__AVX2__)
  typedef char run[LANES];
  if (LANES >= 4 && is_signed) {
    __asm__("vpmovsxbd %1, %0" : "=v"(wide) : "m"(*(const run*)from));
    return wide;
  } else if (LANES >= 4) {
    __asm__("vpmovzxbd %1, %0" : "=v"(wide) : "m"(*(const run*)from));
    return wide;
  }
#endif
  UNROLLED (lane, LANES)
    wide[lane] = is_signed ? ((const hal_int8*)from)[lane] : ((const hal_uint8*)from)[lane];
  return wide;
}

// The lowest byte of each lane.
HAL_FUNCTION void store_bytes(void* to, integers wide) {
  typedef hal_uint8 narrow __attribute__((vector_size(LANES), aligned(1), may_alias));
#if defined(__AVX2__) && VECTOR_BYTES == 32
  typedef hal_int64 halves __attribute__((vector_size(32)));
  halves firsts = {0x0c080400, 0, 0x0c080400};  // The first byte of each word, in each half.
  __asm__("vpshufb %0, %1, %0" : "+x"(firsts) : "x"(wide));
  __asm__("vpermd %0, %1, %0" : "+x"(firsts) : "x"((halves){4ll << 32}));
  *(narrow*)to = (narrow)firsts[0];
#elif defined(__AVX512F__) && VECTOR_BYTES == 64
  // Unlike a store of bytes, this one leaves the filters' scales and biases in their registers.
  typedef hal_int64 words __attribute__((vector_size(16), aligned(1)));
  words narrowed;
  __asm__("vpmovdb %1, %0" : "=v"(narrowed) : "v"(wide));
  *(words*)to = narrowed;
#else
  *(narrow*)to = __builtin_convertvector(wide, narrow);
#endif
}
