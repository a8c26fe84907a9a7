// The float functions behind activations, as arithmetic that vectorises where a call to the C
// library would not. Each is within 5 units in the last place. The polynomials are least-squares
// fits of the relative error, with the lowest power first. The core's activations.h precedes this.

#define HAL_POLYNOMIAL(x, ...) \
  hal_polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

HAL_FUNCTION float hal_polynomial(float x, const float* coefficients, int count) {
  float sum = coefficients[count - 1];
  HAL_UNROLL for (int power = count - 2; power >= 0; --power) sum =
      HAL_FMA(sum, x, coefficients[power]);
  return sum;
}

HAL_FUNCTION float hal_power_of_two(int32_t exponent) {
  return (c_float_bits){.bits = (uint32_t)(exponent + 127) << 23}.number;
}

// e^r - 1, for |r| up to ln(2) / 2.
HAL_FUNCTION float hal_small_expm1(float r) {
  const float bend =
      HAL_POLYNOMIAL(r, 0.5f, 0.16666578f, 0.041666944f, 0.008363199f, 0.0013893844f);
  return HAL_FMA(r * r, bend, r);
}

// scale * e^(x + rest), for a small `rest` that x is too large to hold.
HAL_FUNCTION float hal_scaled_exp(float scale, float x, float rest) {
  x = x < -110 ? -110 : x;
  x = x > 90 ? 90 : x;
  // Floats of this size are integers, so adding it rounds, and leaves the integer in the low bits.
  const c_float_bits rounder = {0x1.8p23f}, rounded = {HAL_FMA(x, 1.442695f, rounder.number)};
  const float n = rounded.number - rounder.number;
  // ln 2 is in two parts, of which the first is short enough for its product to be exact.
  const float r = HAL_FMA(n, -3.1946183e-5f, HAL_FMA(n, -0x1.62ep-1f, x)) + rest;
  // 2^n is in two parts as well, since it may be beyond the normal floats.
  const int32_t exponent = (int32_t)(rounded.bits - rounder.bits), half = exponent >> 1;
  return scale * (1 + hal_small_expm1(r)) * hal_power_of_two(half) *
         hal_power_of_two(exponent - half);
}

HAL_FUNCTION float hal_exp(float x) { return hal_scaled_exp(1, x, -0.f); }

HAL_FUNCTION float hal_expm1(float x) {
  return copysignf(fabsf(x) < 0.347f ? hal_small_expm1(x) : hal_exp(x) - 1, x);
}

// A positive float as m * 2^n, with m within a factor of sqrt(2) of 1.
typedef struct {
  float m, n;
} hal_octave;

HAL_FUNCTION hal_octave hal_octave_of(float x) {
  const c_float_bits normal = {x * (x < 0x1p-126f ? 0x1p23f : 1)}, root_of_half = {0.70710678f};
  const int32_t n = (int32_t)(normal.bits - root_of_half.bits) >> 23;
  return (hal_octave){(c_float_bits){.bits = normal.bits - ((uint32_t)n << 23)}.number,
                      (float)n - (x < 0x1p-126f ? 23.f : 0)};
}

// ln x + rest, for a small `rest`. ln m is 2 atanh(s).
HAL_FUNCTION float hal_log_plus(float x, float rest) {
  const hal_octave parts = hal_octave_of(x);
  const float s = (parts.m - 1) / (parts.m + 1);
  const float series = HAL_POLYNOMIAL(s * s, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f);
  const float usual = parts.n * 0.6931472f + (2 * s + (s * s * s * series + rest));
  const float special = x == 0 ? -INFINITY : x < 0 ? NAN : x;
  return ((x > 0) & (x < INFINITY)) ? usual : special;
}

HAL_FUNCTION float hal_log(float x) { return hal_log_plus(x, -0.f); }

HAL_FUNCTION float hal_log1p(float x) {
  const float sum = 1 + x;
  return copysignf(hal_log_plus(sum, (x - (sum - 1)) / sum), x);
}

// Doubles keep it within a rounding, so that a power which a float can hold is exact.
HAL_FUNCTION float hal_pow(float x, float y) {
  const hal_octave parts = hal_octave_of(fabsf(x));
  const double s = (parts.m - 1.) / (parts.m + 1.);
  double ln_m = 0;
  HAL_UNROLL for (int k = 13; k > 0; k -= 2) ln_m = ln_m * (s * s) + 2. / k;
  const float special = x == 0 ? -INFINITY : fabsf(x);
  const float n = (x != 0) & (fabsf(x) < INFINITY) ? parts.n : special;
  double power = (n * 0.6931471805599453 + s * ln_m) * y;
  power = power < -110 ? -110 : power;
  power = power > 90 ? 90 : power;
  const c_float_bits rounder = {0x1.8p23f}, rounded = {(float)power * 1.442695f + rounder.number};
  const double rest = power - (rounded.number - rounder.number) * 0.6931471805599453;
  double series = 1;
  HAL_UNROLL for (int k = 9; k; --k) series = 1 + series * (rest * (1. / k));
  const int32_t exponent = (int32_t)(rounded.bits - rounder.bits), half = exponent >> 1;
  const float size = series * hal_power_of_two(half) * hal_power_of_two(exponent - half);
  const bool is_whole = __builtin_rintf(y) == y;
  const bool is_odd = is_whole & (__builtin_rintf(y / 2) != y / 2);
  const float usual = (x < 0) & (x > -INFINITY) & !is_whole ? NAN : size;
  const bool is_one = (y == 0) | (x == 1) | ((x == -1) & is_whole);
  return copysignf(is_one ? 1 : usual, is_odd ? x : 1);
}

HAL_FUNCTION float hal_erfc(float x) {
  const float size = fabsf(x) > 10.1f ? 10.1f : fabsf(x);
  const float fit = HAL_POLYNOMIAL((size - 2) / (size + 2), 1.2769784f, -0.092764f, -0.1660311f,
                                   0.16405566f, -0.054207373f, -0.008062088f, 0.008641395f,
                                   0.0013206417f, -0.001239668f, -0.00040858818f);
  // Half of the digits have an exact square.
  const float head = (c_float_bits){.bits = (c_float_bits){size}.bits & 0xfffff000u}.number;
  const float tail =
      hal_scaled_exp(fit / (1 + 2 * size), -head * head, (head - size) * (head + size));
  return x < 0 ? 2 - tail : tail;
}

// sin(|x| + 2 pi phase). 1 / (2 pi) is cut into pieces whose products with a float are exact, so
// whole turns drop out of any angle.
HAL_FUNCTION float hal_wave(float x, double phase) {
  const double pieces[] = {0x1.45f306d0p-3,   0x1.93910540p-32,  0x1.4fe13ab0p-61, 0x1.d1f534d0p-90,
                           0x1.b81b6c50p-119, 0x1.5993c400p-150, 0x1.c820ff20p-177};
  double turns = phase;
  HAL_UNROLL for (int k = 0; k < 7; ++k) {
    const double part = fabsf(x) * pieces[k];
    turns += part - __builtin_rint(part);
    turns -= __builtin_rint(turns);
  }
  const double size = fabs(turns), folded = size > 0.25 ? 0.5 - size : size;
  const double angle = 6.283185307179586 * copysign(folded, turns);
  double series = 1;
  HAL_UNROLL for (int n = 12; n; n -= 2) series = 1 - series * (angle * angle * (1. / n / (n + 1)));
  return angle * series;
}

HAL_FUNCTION float hal_sin(float x) { return hal_wave(x, 0) * copysignf(1, x); }

HAL_FUNCTION float hal_cos(float x) { return hal_wave(x, 0.25); }

#undef sin
#undef cos
#undef exp
#undef expm1
#undef log
#undef log1p
#undef tanh
#undef erfc
#undef erf
#define HAL_OURS_FOR_FLOAT(name, x) _Generic((x), float: hal_##name, default: name)(x)
#define sin(x) HAL_OURS_FOR_FLOAT(sin, x)
#define cos(x) HAL_OURS_FOR_FLOAT(cos, x)
#define exp(x) HAL_OURS_FOR_FLOAT(exp, x)
#define expm1(x) HAL_OURS_FOR_FLOAT(expm1, x)
#define log(x) HAL_OURS_FOR_FLOAT(log, x)
#define log1p(x) HAL_OURS_FOR_FLOAT(log1p, x)
#define tanh(x) HAL_OURS_FOR_FLOAT(tanh, x)
#define erfc(x) HAL_OURS_FOR_FLOAT(erfc, x)
#define erf(x) HAL_OURS_FOR_FLOAT(erf, x)
// For operators alone, since compilers simplify `pow` with the constants that users' kernels have.
#define HAL_POW(x, y) _Generic((x), float: hal_pow, default: pow)(x, y)
