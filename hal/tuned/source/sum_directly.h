// Winograd's transforms spread a NaN or an infinity over the whole tile, and may overflow where
// the sum does not. So a result that is not finite is summed again, from `x` and the filters `w`.
HAL_FUNCTION real sum_directly(const hal_arguments* args, const hal_index* point) {
  real sum = 0;
  for (hal_index tap = 0; tap < 9; ++tap) {
    const hal_index v = point[2] + tap / 3 - args->pad[0], u = point[3] + tap % 3 - args->pad[1];
    const bool inside = v >= 0 && v < args->x.shape[2] && u >= 0 && u < args->x.shape[3];
    for (hal_index channel = 0; channel < args->x.shape[1] && sum == sum; ++channel) {
      const hal_index under[] = {point[0], channel, v, u};
      const hal_index weight[] = {point[1], channel, tap / 3, tap % 3};
      sum += (inside ? x_get(&args->x, under) : 0) * w_get(&args->w, weight);
    }
  }
  return sum;
}
