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
    real given[GATES], carried[GATES], peeps[3], c = state(1, j);
    for (int k = 0; k < GATES; ++k) given[k] = x(t, row, way, k * HIDDEN + j);
    for (int k = 0; k < GATES; ++k) carried[k] = gate(k * HIDDEN + j);
    for (int k = 0; k < 3; ++k) peeps[k] = peephole(way, k * HIDDEN + j);
    const real result = next_state(way, given, carried, peeps, state(0, j), &c);
    state(1, j) = c;
    state(0, j) = result;
    y(t, way, row, j) = result;
  }
}

barrier();
each(k, 2, j, HIDDEN) last(k, way, row, j) = GATES == 4 || !k ? state(k, j) : 0;
