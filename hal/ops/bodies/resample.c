hal_index at[HAL_RANK];
HAL_UNROLL for (int k = 0; k < HAL_RANK; ++k) at[k] = hal_point[k];

real sum = 0;
HAL_UNROLL for (hal_index tap = 0; tap < (taps ? taps : weights_shape[1]); ++tap) {
  const real weight = weights(hal_point[axis], tap);
  const hal_int64 source = sources(hal_point[axis], tap);
  at[axis] = min(max(source, 0), x_shape[axis] - 1);
  sum += weight * (weight != 0 ? x_at(at) : 0);
}
out = sum;
