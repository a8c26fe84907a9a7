// The multiply-add of tile.h for words of two bfloat16s. Their products are summed in float32.

HAL_FUNCTION vector dot(vector sum, real word, vector b) {
  typedef hal_uint32 words __attribute__((vector_size(VECTOR_BYTES)));
  const words a = (c_float_bits){word}.bits + (words){0};
#if defined(__AVX512BF16__) && VECTOR_BYTES == 64
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += (vector)(a & 0xffff0000) * (vector)((words)b & 0xffff0000);
  sum += (vector)(a << 16) * (vector)((words)b << 16);
#endif
  return sum;
}

#undef MULTIPLY_ADD
#define MULTIPLY_ADD(sum, a, b) sum = dot(sum, a, b)
