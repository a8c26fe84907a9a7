// erf for floats, as arithmetic that vectorises where a library's would not. It is within 5 units
// in the last place.

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define HAL_FMA __builtin_fmaf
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
