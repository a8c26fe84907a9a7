hal_index at[HAL_RANK];
HAL_UNROLL for (int k = 0; k < HAL_RANK; ++k) at[k] = hal_point[k];

x_value best = 0;
for (hal_index step = 0; step < x_shape[axis]; ++step) {
  at[axis] = prefers_last ? x_shape[axis] - 1 - step : step;
  const x_value element = x_at(at);
  if (step == 0 || element > best || (element != element && best == best)) {
    best = element;
    out = at[axis];
  }
}
