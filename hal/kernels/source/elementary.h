// The elementary functions, as arithmetic that vectorises where a call to a library would not.
// The prelude has this text twice, with T as float and as double, and OWN(exp) as a name such as
// hal_exp_float. Each result is within 3 units in the last place.

#define EITHER(single, wide) (sizeof(T) == sizeof(float) ? (single) : (wide))
#define FMA(a, b, c) HAL_FMA((T)(a), (T)(b), (T)(c))
#define DIGITS EITHER(23, 52)
#define BIAS EITHER(127, 1023)
// Floats of this size are integers, so adding it rounds, and leaves the integer in the low bits.
#define ROUNDER ((T)EITHER(0x1.8p23, 0x1.8p52))
// ln 2 is in two parts, of which the first is short enough for its multiples to be exact.
#define LN2_HEAD 0x1.62ep-1f
#define LN2_TAIL ((T)3.1946184945309417232e-5)

typedef union {
  T number;
  WORD bits;
} OWN(bits);

#define ABS BUILT_IN(fabs)
#define SQRT BUILT_IN(sqrt)
#define WITH_SIGN BUILT_IN(copysign)

// Horner's rule for `terms` coefficients. With a loop here, PoCL would not vectorise the caller's.
#define STEP(k, COEFFICIENT) \
  if (k < terms) sum = k == terms - 1 ? (T)COEFFICIENT(k) : FMA(sum, x, COEFFICIENT(k));
#define STEPS(k, C) STEP(k + 3, C) STEP(k + 2, C) STEP(k + 1, C) STEP(k, C)
#define SERIES(C) \
  T sum = 0;      \
  STEP(12, C) STEPS(8, C) STEPS(4, C) STEPS(0, C) return sum

// 1 / first! + x / (first + step)! + x^2 / (first + 2 step)! + ...
#define TAYLOR(k) (1 / factorials[first + step * (k)])
HAL_FUNCTION T OWN(taylor)(T x, int first, int step, int terms) {
  const double factorials[] = {1,    1,     2,      6,       24,       120,       720,
                               5040, 40320, 362880, 3628800, 39916800, 479001600, 6227020800};
  SERIES(TAYLOR);
}

// 1/3 + x/5 + x^2/7 + ..., which is what atanh has beyond its first term.
#define ODD(k) (1. / (2 * (k) + 3))
HAL_FUNCTION T OWN(odd_series)(T x, int terms) { SERIES(ODD); }

HAL_FUNCTION T OWN(power_of_two)(T n) {
  return (OWN(bits)){.bits = (OWN(bits)){n + (ROUNDER + BIAS)}.bits << DIGITS}.number;
}

// scale * (e^(x + rest) - 1 if `less_one`), for a small `rest` that x is too large to hold.
HAL_FUNCTION T OWN(scaled_exp)(T scale, T x, T rest, bool less_one) {
  x = x < EITHER(-110, -750) ? EITHER(-110, -750) : x;
  x = x > EITHER(90, 712) ? EITHER(90, 712) : x;
  const T n = FMA(x, 1.4426950408889634, ROUNDER) - ROUNDER;
  const T r = FMA(n, -LN2_TAIL, FMA(n, -LN2_HEAD, x)) + rest;
  const T excess = FMA(r * r, OWN(taylor)(r, 2, 1, EITHER(6, 12)), r);
  // 2^n is two factors, since it may be beyond the normal floats.
  const T halved = FMA(n, 0.5f, ROUNDER) - ROUNDER, first = OWN(power_of_two)(halved);
  const T start = less_one ? first - OWN(power_of_two)(halved - n) : first;
  return scale * FMA(excess, first, start) * OWN(power_of_two)(n - halved);
}

HAL_FUNCTION T OWN(exp)(T x) { return OWN(scaled_exp)(1, x, -0.f, false); }

HAL_FUNCTION T OWN(expm1)(T x) { return WITH_SIGN(OWN(scaled_exp)(1, x, -0.f, true), x); }

HAL_FUNCTION T OWN(sinh)(T x) {
  const T halved = OWN(scaled_exp)(0.5f, ABS(x), -0.f, true),
          held = halved > 1e18f ? 1e18f : halved;
  return ABS(x) < 0x1p-30f ? x : WITH_SIGN(halved + held / (2 * held + 1), x);
}

HAL_FUNCTION T OWN(cosh)(T x) {
  const T halved = OWN(scaled_exp)(0.5f, ABS(x), -0.f, false);
  return halved + 0.25f / halved;
}

HAL_FUNCTION T OWN(tanh)(T x) {
  const T excess = OWN(expm1)(ABS(x) > 20 ? 40 : 2 * ABS(x));
  return WITH_SIGN(excess / (excess + 2), x);
}

// A positive float is m * 2^n, with m within a factor of sqrt(2) of 1. This gives m, and stores n.
HAL_FUNCTION T OWN(octave)(T x, T* n) {
  const bool is_tiny = x < (T)EITHER(0x1p-126, 0x1p-1022);
  const OWN(bits) normal = {x * (is_tiny ? 0x1p60f : 1)}, one = {1}, least = {0.70710678f};
  const OWN(bits) exponent = {.bits = (normal.bits + one.bits - least.bits) >> DIGITS};
  const T shifted = (OWN(bits)){.bits = (OWN(bits)){ROUNDER}.bits + exponent.bits}.number;
  *n = shifted - (is_tiny ? ROUNDER + BIAS + 60 : ROUNDER + BIAS);
  return (OWN(bits)){.bits = normal.bits + one.bits - (exponent.bits << DIGITS)}.number;
}

// The logarithm of x (1 + rest) in the base in which that of 2 is head + tail, and that of e is
// `factor`. ln m is 2 atanh(s), arranged so that the largest term is exact.
HAL_FUNCTION T OWN(log_in)(T head, T tail, T factor, T x, T rest) {
  T n;
  const T f = OWN(octave)(x, &n) - 1, s = f / (f + 2);
  const T ln_m = f + FMA(s, FMA(2 * s * s, OWN(odd_series)(s * s, EITHER(4, 10)), -f), rest);
  const T usual = FMA(n, head, FMA(ln_m, factor, n * tail));
  return (x > 0) & (x < INFINITY) ? usual : x == 0 ? -INFINITY : x < 0 ? NAN : x;
}

HAL_FUNCTION T OWN(log)(T x) { return OWN(log_in)(LN2_HEAD, LN2_TAIL, 1, x, 0); }

HAL_FUNCTION T OWN(log2)(T x) { return OWN(log_in)(1, 0, 1.4426950408889634, x, 0); }

HAL_FUNCTION T OWN(log10)(T x) {
  return OWN(log_in)(0x1.344p-2f, 4.6050389811952137e-6, 0.43429448190325183, x, 0);
}

HAL_FUNCTION T OWN(log1p)(T x) {
  const T sum = 1 + x;
  return WITH_SIGN(OWN(log_in)(LN2_HEAD, LN2_TAIL, 1, sum, (x - (sum - 1)) / sum), x);
}

// ln(1 + usual), or ln 2x where x is so large that `usual` may have overflowed.
HAL_FUNCTION T OWN(area)(T x, T usual) {
  return OWN(log1p)(x > 1e18f ? x : usual) + (x > 1e18f ? LN2_HEAD + LN2_TAIL : 0);
}

HAL_FUNCTION T OWN(asinh)(T x) {
  return WITH_SIGN(OWN(area)(ABS(x), ABS(x) + x * x / (1 + SQRT(FMA(x, x, 1)))), x);
}

HAL_FUNCTION T OWN(acosh)(T x) {
  return x < 1 ? NAN : OWN(area)(x, x - 1 + SQRT((x - 1) * (x + 1)));
}

HAL_FUNCTION T OWN(atanh)(T x) { return WITH_SIGN(OWN(log1p)(2 * ABS(x) / (1 - ABS(x))) / 2, x); }

// The point is mirrored into the first eighth of the circle, and turned back by the angle whose
// tangent, `slope`, is 0, 1/2 or 1. The tangent that is left is below 1/4.
HAL_FUNCTION T OWN(atan2)(T y, T x) {
  const T pi = 3.14159265358979323846;
  const bool is_steep = ABS(y) > ABS(x);
  const T longer = is_steep ? ABS(y) : ABS(x), scale = longer > 4 ? 0.25f : 4;
  const T run = longer * scale, rise = (is_steep ? ABS(x) : ABS(y)) * scale;
  const bool is_high = (rise >= 0.75f * run) & (run > 0);
  // After a choice among three constants, GCC would copy the rest for each, and not vectorise.
  const T slope = (T)(is_high + (is_high | (rise > 0.25f * run))) / 2;
  const T left = (slope > 0 ? rise - slope * run : rise) / FMA(slope, rise, run);
  const T t = rise == run ? 0 : left, series = OWN(odd_series)(-t * t, EITHER(5, 13));
  const T turned = slope == 1 ? pi / 4 : slope * (T)0.92729521800161223;
  const T eighth = turned + FMA(-t * t * t, series, t),
          quarter = is_steep ? pi / 2 - eighth : eighth;
  return WITH_SIGN(WITH_SIGN((T)1, x) < 0 ? pi - quarter : quarter, y);
}

HAL_FUNCTION T OWN(atan)(T x) { return OWN(atan2)(x, 1); }

HAL_FUNCTION T OWN(asin)(T x) { return OWN(atan2)(x, SQRT((1 - x) * (1 + x))); }

HAL_FUNCTION T OWN(acos)(T x) { return OWN(atan2)(SQRT((1 - x) * (1 + x)), x); }

// The sides are scaled by a power of two, so that the longer one's square is a normal float.
HAL_FUNCTION T OWN(hypot)(T x, T y) {
  const T far = EITHER(0x1p50, 0x1p500), longer = ABS(x) > ABS(y) ? ABS(x) : ABS(y);
  const T shift = longer > far ? -EITHER(70, 600) : longer < 1 / far ? EITHER(100, 600) : 0;
  const T a = x * OWN(power_of_two)(shift), b = y * OWN(power_of_two)(shift);
  const T usual = SQRT(FMA(a, a, b * b)) * OWN(power_of_two)(-shift);
  return (ABS(x) == INFINITY) | (ABS(y) == INFINITY) ? INFINITY : usual;
}

// The bits of a float's size count upwards.
HAL_FUNCTION T OWN(nextafter)(T x, T y) {
  const WORD step = (x == 0) | ((y > x) == (x > 0)) ? 1 : -1;
  const T moved = (OWN(bits)){.bits = (OWN(bits)){x == 0 ? WITH_SIGN(x, y) : x}.bits + step}.number;
  return (x < y) | (x > y) ? moved : x == y ? y : x + y;
}
