// A vector of bytes, each in a lane of 32 bits. GCC would widen them in several steps.

typedef hal_int32 integers __attribute__((vector_size(LANES * 4)));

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
