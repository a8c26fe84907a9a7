// The functions that vectorise only for float, since most need doubles inside, and double's fmod.
// Each is within 5 units in the last place. erfc's polynomial is a least-squares fit.

// Doubles keep it within a rounding, so that a power which a float can hold is exact.
HAL_FUNCTION float hal_pow_float(float x, float y) {
  float n;
  const double m = hal_octave_float(__builtin_fabsf(x), &n), s = (m - 1) / (m + 1);
  const double ln_m = 2 * HAL_FMA(s * s * s, hal_odd_series_double(s * s, 6), s);
  n = x == 0 ? -INFINITY : __builtin_fabsf(x) < INFINITY ? n : __builtin_fabsf(x);
  double power = HAL_FMA(ln_m, 1.4426950408889634, n) * y;
  power = power < -160 ? -160 : power;
  power = power > 130 ? 130 : power;
  const double whole = __builtin_rint(power), rest = (power - whole) * 0.6931471805599453;
  const float size = hal_taylor_double(rest, 0, 1, 10) * hal_power_of_two_double(whole);
  const bool is_whole = __builtin_rintf(y) == y;
  const bool is_odd = is_whole & (__builtin_rintf(y / 2) != y / 2);
  const float usual = (x < 0) & (x > -INFINITY) & !is_whole ? NAN : size;
  const bool is_one = (y == 0) | (x == 1) | ((x == -1) & is_whole);
  return __builtin_copysignf(is_one ? 1 : usual, is_odd ? x : 1);
}

HAL_FUNCTION float hal_erfc_float(float x) {
  const float size = __builtin_fabsf(x) > 10.1f ? 10.1f : __builtin_fabsf(x);
  const float t = (size - 2) / (size + 2);
  float fit = hal_horner(-0.00040858818f, t, -0.001239668f, 0.0013206417f, 0.008641395f);
  fit = hal_horner(fit, t, -0.008062088f, -0.054207373f, 0.16405566f);
  fit = hal_horner(fit, t, -0.1660311f, -0.092764f, 1.2769784f);
  // Half of the digits have an exact square.
  const float head = (hal_bits_float){.bits = (hal_bits_float){size}.bits & 0xfffff000u}.number;
  const float tail = hal_scaled_exp_float(fit / (1 + 2 * size), -head * head,
                                          (head - size) * (head + size), false);
  return x < 0 ? 2 - tail : tail;
}

#define hal_erf_float hal_erf

#ifdef HAL_HAS_FMA
// sin(|x| + `quarters` pi / 2). Of 2 / pi it takes two doubles, without the leading digits whose
// product with so large a float is whole turns.
HAL_FUNCTION float hal_wave(float x, int quarters) {
  const double size = __builtin_fabsf(x), rounder = 0x1.8p52;
  double head = 0x1.45f306dc9c883p-1, tail = -0x1.6b01ec5417056p-55;
  if (size >= 0x1p45) head = 0x1.b727220a94fe1p-23, tail = 0x1.d5f47d4d37703p-78;
  if (size >= 0x1p66) head = 0x1.1054a7f09d5f4p-42, tail = 0x1.f534ddc0db629p-96;
  if (size >= 0x1p87) head = 0x1.fc2757d1f534ep-64, tail = -0x1.1f924eb53361ep-119;
  if (size >= 0x1p108) head = 0x1.7d1f534ddc0dbp-84, tail = 0x1.8a5664f10e410p-138;
  const hal_bits_double rounded = {HAL_FMA(size, head, rounder)};
  const float r =
      HAL_FMA(size, tail, HAL_FMA(size, head, rounder - rounded.number)) * 1.5707963267948966;
  const float sine = HAL_FMA(-r * r * r, hal_taylor_float(-r * r, 3, 2, 4), r);
  const hal_uint32 quadrant = (hal_uint32)rounded.bits + quarters;
  const float wave = quadrant & 1 ? hal_taylor_float(-r * r, 0, 2, 6) : sine;
  return quadrant & 2 ? -wave : wave;
}

HAL_FUNCTION float hal_sin_float(float x) { return hal_wave(x, 0) * __builtin_copysignf(1, x); }

HAL_FUNCTION float hal_cos_float(float x) { return hal_wave(x, 1); }

HAL_FUNCTION float hal_tan_float(float x) { return hal_sin_float(x) / hal_cos_float(x); }

HAL_FUNCTION double hal_less_multiple(double x, double y, double inverse) {
  return HAL_FMA(-__builtin_rint(x * inverse), y, x);
}

// Each of the six steps is exact, and takes 51 bits off a quotient that has 277 at most.
#define HAL_TWICE(x) hal_less_multiple(hal_less_multiple(x, size, 1 / size), size, 1 / size)
HAL_FUNCTION float hal_fmod_float(float x, float y) {
  const double size = __builtin_fabsf(y),
               rest = HAL_TWICE(HAL_TWICE(HAL_TWICE(__builtin_fabsf(x))));
  return __builtin_fabsf(x) < size ? x : __builtin_copysignf(rest < 0 ? rest + size : rest, x);
}

// One such step serves a quotient of 52 bits. The library's function takes ten times as long.
HAL_FUNCTION double hal_fmod_double(double x, double y) {
  const double size = __builtin_fabs(y), quotient = __builtin_trunc(__builtin_fabs(x) / size);
  if (!(quotient < 0x1p52 && size < INFINITY)) return fmod(x, y);
  const double rest = HAL_FMA(-quotient, size, __builtin_fabs(x));
  return __builtin_copysign(rest < 0 ? rest + size : rest, x);
}
#else
HAL_FUNCTION double hal_fmod_double(double x, double y) { return fmod(x, y); }
HAL_FUNCTION float hal_sin_float(float x) { return sin(x); }
HAL_FUNCTION float hal_cos_float(float x) { return cos(x); }
HAL_FUNCTION float hal_tan_float(float x) { return tan(x); }
HAL_FUNCTION float hal_fmod_float(float x, float y) { return fmod(x, y); }
#endif

#define HAL_OWN(name, given) \
  _Generic((real)0, float: hal_##name##_float given, double: hal_##name##_double given)
