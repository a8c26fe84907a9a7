// erf, tanh and the logistic function for floats on a processor, as arithmetic that vectorises
// where a library's would not. They are within 5 units in the last place.

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define HAL_HAS_FMA
#define HAL_FMA(a, b, c) \
  _Generic((a) + (b) + (c), float: __builtin_fmaf, double: __builtin_fma)(a, b, c)
#else
#define HAL_FMA(a, b, c) ((a) * (b) + (c))
#endif

// Horner's rule, three steps at a time. With a loop here, PoCL would not vectorise the caller's.
HAL_FUNCTION float hal_horner(float sum, float x, float a, float b, float c) {
  return HAL_FMA(HAL_FMA(HAL_FMA(sum, x, a), x, b), x, c);
}

HAL_FUNCTION float hal_erf(float x) {
  const float size = __builtin_fabsf(x), square = x * x, excess = (size > 4 ? 4 : size) - 1;
  float slope = hal_horner(7.847259e-05f, square, -0.0008008189f, 0.005188099f, -0.026853692f);
  slope = hal_horner(slope, square, 0.112835824f, -0.37612626f, 1.1283791f);
  // From 1 to 4, the fourth root of erfc is smooth enough to need no exponential.
  float root = HAL_FMA(HAL_FMA(-2.2759159e-05f, excess, 3.0433664e-06f), excess, 0.0013895851f);
  root = hal_horner(root, excess, -0.005593429f, -0.003638983f, 0.050767686f);
  root = hal_horner(root, excess, 0.004333957f, -0.4154863f, 0.6297695f);
  return size < 1 ? x * slope : __builtin_copysignf(HAL_FMA(-root * root, root * root, 1), x);
}

// Near the end of the normal floats, the result drops to 0.
HAL_FUNCTION float hal_logistic(float x) {
  const float size = __builtin_fabsf(x), rounder = 0x1.8p23f + 127;
  // e^-size is 2^n e^rest. The sum is an integer, and its low bits are the exponent of 2^n.
  const union {
    float number;
    hal_uint32 bits;
  } rounded = {HAL_FMA(size, -1.442695f, rounder)}, power = {.bits = rounded.bits << 23};
  const float n = rounded.number - rounder;
  const float rest = HAL_FMA(n, -3.1946183e-5f, HAL_FMA(n, -0x1.62ep-1f, -size));
  const float bend = hal_horner(0.0013893844f, rest, 0.008363199f, 0.041666944f, 0.16666578f);
  const float small = size > 87.6f ? 0 : hal_horner(bend, rest, 0.5f, 1, 1) * power.number;
  return (x < 0 ? small : 1) / (1 + small);
}

HAL_FUNCTION float hal_tanh(float x) {
  const float size = __builtin_fabsf(x), square = x * x;
  const float outer = HAL_FMA(-0.0060887123f, square, 0.020990869f);
  const float bend = hal_horner(outer, square, -0.05384935f, 0.13332757f, -0.33333328f);
  const float small = size + size * square * bend, large = 1 - 2 * hal_logistic(-2 * size);
  return __builtin_copysignf(size < 0.625f ? small : large, x);
}

#define HAL_ERF(x) (sizeof(x) == sizeof(float) ? hal_erf(x) : erf(x))
#define HAL_TANH(x) (sizeof(x) == sizeof(float) ? hal_tanh(x) : hal_tanh_double(x))
#define HAL_LOGISTIC(x) \
  (sizeof(x) == sizeof(float) ? hal_logistic(x) : 1 / (1 + hal_exp_double(-(x))))
