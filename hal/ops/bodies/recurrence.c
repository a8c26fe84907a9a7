// A group takes one sequence in one direction. Row 0 of `state` is h, with zeros up to whole
// strips. Row 1 is an LSTM's c, or a GRU's h after the reset gate, which a second phase multiplies.
const hal_index length = max(min((hal_index)lengths(row), x_shape[0]), (hal_index)0);
each(j, HIDDEN) {
  state(0, j) = length ? first(0, way, row, j) : 0;
  state(1, j) = length ? first(1, way, row, j) : 0;
  for (hal_index t = length; t < x_shape[0]; ++t) y(t, way, row, j) = 0;
}

for (hal_index step = 0; step < length; ++step) {
  const hal_index t = way || REVERSES ? length - 1 - step : step;
  barrier();
  each(j, GATES * HIDDEN) gate(j) = offset(way, j);

  for (int phase = 0; phase < PHASES; ++phase) {
    const int start = phase * 2 * HIDDEN, count = (PHASES == 1 ? GATES : 2 - phase) * HIDDEN;
    barrier();
    if (phase) {
      each(j, HIDDEN) state(1, j) =
          state(0, j) * f(way, x(t, row, way, HIDDEN + j) + gate(HIDDEN + j));
      barrier();
    }
    for (int strip = 0; strip < HIDDEN; strip += 8) {
      real h[8];
      for (int k = 0; k < 8; ++k) h[k] = state(phase, strip + k);
      each(j, count) gate(start + j) += strip_product(h, way, strip, start + j);
      barrier();
    }
  }

  each(j, HIDDEN) {
    real sums[GATES], result;
    for (int k = 0; k < GATES; ++k) sums[k] = x(t, row, way, k * HIDDEN + j) + gate(k * HIDDEN + j);
#if GATES == 1
    result = f(way, sums[0]);
#elif GATES == 3
    const real update = f(way, sums[0]), reset = PHASES == 1 ? f(way, sums[1]) : 1;
    const real fresh = g(way, x(t, row, way, 2 * HIDDEN + j) + reset * gate(2 * HIDDEN + j));
    result = (1 - update) * fresh + update * state(0, j);
#else
    const real old = state(1, j), admitted = f(way, sums[0] + peephole(way, j) * old);
    const real kept =
        COUPLES ? 1 - admitted : f(way, sums[2] + peephole(way, 2 * HIDDEN + j) * old);
    const real cell = kept * old + admitted * g(way, sums[3]);
    result = f(way, sums[1] + peephole(way, HIDDEN + j) * cell) * squash(way, cell);
    state(1, j) = cell;
#endif
    state(0, j) = result;
    y(t, way, row, j) = result;
  }
}

barrier();
each(k, 2, j, HIDDEN) last(k, way, row, j) = GATES == 4 || !k ? state(k, j) : 0;
