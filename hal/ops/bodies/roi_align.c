// A point takes WIDTH channels of one bin, which share the places and weights of their samples.
const hal_index image = images(roi), first = run * WIDTH, count = min(x_shape[1] - first, WIDTH);
const hal_index bin[] = {row, column};
real start[2], pitch[2], samples[2];
hal_index taken[2];
for (int k = 0; k < 2; ++k) {
  real length = (real)rois(roi, 3 - k) * scale - (real)rois(roi, 1 - k) * scale;
  length = (is_centred ? length : max(length, (real)1)) / out_shape[2 + k];
  samples[k] = ratio ? ratio : length > 0 ? ceil(length) : 0;
  pitch[k] = length / samples[k];
  start[k] = rois(roi, 1 - k) * scale - (real)0.5 * is_centred + bin[k] * length + pitch[k] / 2;
  // Samples outside the image are 0, so of a far longer bin only those near the image are taken.
  taken[k] = ratio ? ratio : min(samples[k], (real)(2 * x_shape[2 + k] + 8));
  if (taken[k] < samples[k]) {
    const real before = max(floor((-2 - start[k]) / pitch[k]), (real)0);
    start[k] += min(before, samples[k] - taken[k]) * pitch[k];
  }
}

real results[WIDTH];
for (int c = 0; c < WIDTH; ++c) results[c] = takes_max && taken[0] && taken[1] ? -INFINITY : 0;
for (hal_index i = 0; i < taken[0]; ++i) {
  for (hal_index j = 0; j < taken[1]; ++j) {
    real at[] = {start[0] + i * pitch[0], start[1] + j * pitch[1]};
    const bool is_inside = at[0] >= -1 && at[0] <= x_shape[2] && at[1] >= -1 && at[1] <= x_shape[3];
    for (int k = 0; k < 2; ++k)
      at[k] = is_inside ? min(max(at[k], (real)0), (real)(x_shape[2 + k] - 1)) : 0;
    const hal_index top = at[0], left = at[1];
    for (int corner = 0; corner < (interpolates ? 4 : 1); ++corner) {
      const int down = corner / 2, across = corner % 2;
      const real weight = fabs(1 - down - (at[0] - top)) * fabs(1 - across - (at[1] - left));
      for (int c = 0; c < count; ++c) {
        const real term = is_inside ? weight * x(image, first + c, top + down, left + across) : 0;
        results[c] = takes_max && term == term ? max(results[c], term) : results[c] + term;
      }
    }
  }
}
const real divisor = takes_max ? 1 : max(samples[0] * samples[1], (real)1);
for (int c = 0; c < count; ++c) out(roi, first + c, row, column) = results[c] / divisor;
