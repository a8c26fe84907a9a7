// One unit's next h. `given` and `carried` are the input's and the state's shares of its gates.
// An LSTM also updates `c`.
HAL_FUNCTION real next_state(hal_index way, const real* given, const real* carried,
                             const real* peepholes, real h, real* c) {
  real sums[GATES];
  for (int k = 0; k < GATES; ++k) sums[k] = given[k] + carried[k];
#if GATES == 1
  return f(way, sums[0]);
#elif GATES == 3
  const real update = f(way, sums[0]), reset = PHASES == 1 ? f(way, sums[1]) : 1;
  return (1 - update) * g(way, given[2] + reset * carried[2]) + update * h;
#else
  const real admitted = f(way, sums[0] + peepholes[0] * *c);
  const real kept = COUPLES ? 1 - admitted : f(way, sums[2] + peepholes[2] * *c);
  *c = kept * *c + admitted * g(way, sums[3]);
  return f(way, sums[1] + peepholes[1] * *c) * squash(way, *c);
#endif
}
