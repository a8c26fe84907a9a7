// Counter-based random numbers: the k-th of a stream, which a seed and a counter name. The bits are
// those of Philox4x32-10 (Salmon and others, 2011). Floats take only additions and multiplications,
// which all devices round alike; their own log, sqrt and sin would differ.

HAL_FUNCTION hal_uint32 random_bits(hal_uint64 seed, hal_uint64 counter, hal_uint64 k) {
  hal_uint32 key0 = (hal_uint32)seed, key1 = (hal_uint32)(seed >> 32);
  hal_uint32 x0 = (hal_uint32)counter, x1 = (hal_uint32)(counter >> 32);
  hal_uint32 x2 = (hal_uint32)(k >> 2), x3 = (hal_uint32)(k >> 34);
  HAL_UNROLL for (int pass = 0; pass < 10; ++pass) {
    const hal_uint64 first = (hal_uint64)0xD2511F53u * x0, second = (hal_uint64)0xCD9E8D57u * x2;
    x0 = (hal_uint32)(second >> 32) ^ x1 ^ key0, x1 = (hal_uint32)second;
    x2 = (hal_uint32)(first >> 32) ^ x3 ^ key1, x3 = (hal_uint32)first;
    key0 += 0x9E3779B9u, key1 += 0xBB67AE85u;
  }
  return k & 2 ? (k & 1 ? x3 : x2) : (k & 1 ? x1 : x0);
}

// A multiple of 2^-24 in [0, 1).
HAL_FUNCTION float random_uniform(hal_uint64 seed, hal_uint64 counter, hal_uint64 k) {
  return (float)(hal_int32)(random_bits(seed, counter, k) >> 8) * 0x1p-24f;
}

typedef union {
  float number;
  hal_int32 bits;
} hal_random_float;

// The polynomials are least-squares fits.
HAL_FUNCTION float hal_random_log(float x) {
  hal_random_float m = {x};
  const hal_int32 n = (m.bits - 0x3f3504f3) >> 23;  // So that m is within sqrt(2) of 1.
  m.bits -= n * 0x800000;
  const float f = m.number - 1;
  const float high =
      -0.16609126f + f * (0.14180079f + f * (-0.13240843f + f * (0.1291417f - f * 0.07638592f)));
  const float low =
      -0.49999988f + f * (0.33333325f + f * (-0.25001585f + f * (0.20002072f + f * high)));
  return (float)n * 0.6931472f + (f + f * f * low);
}

// Newton's method on the reciprocal, from a guess that halves the exponent.
HAL_FUNCTION float hal_random_sqrt(float x) {
  hal_random_float y = {x};
  y.bits = 0x5f375a86 - ((y.bits & 0x7fffffff) >> 1);
  HAL_UNROLL for (int pass = 0; pass < 3; ++pass) y.number *= 1.5f - 0.5f * x * y.number * y.number;
  return x * y.number;
}

// Box and Muller's method, on a part of the stream that the other functions do not reach.
HAL_FUNCTION float random_normal(hal_uint64 seed, hal_uint64 counter, hal_uint64 k) {
  const hal_uint64 pair = (hal_uint64)1 << 63 | k << 1;
  const float u = ((float)(hal_int32)(random_bits(seed, counter, pair) >> 1) + 0.5f) * 0x1p-31f;
  const float t = random_uniform(seed, counter, pair + 1) + (0x1p-25f - 0.5f), s = t * t;
  const float sine =
      3.1415927f + s * (-5.167711f + s * (2.5500865f + s * (-0.5983427f + s * 0.07775376f)));
  return hal_random_sqrt(-2 * hal_random_log(u)) * t * sine;
}
