// Short runs along the last reduced axis are combined first. Adding up the runs carries what each
// addition rounds away into the next, so a sum's error does not grow with its length.
const hal_index longest_run = 64, last = axes[count - 1], length = x_shape[last];
hal_index at[HAL_RANK], lines = 1;
for (int axis = 0; axis < HAL_RANK; ++axis) at[axis] = hal_point[axis];
for (int k = 0; k < count - 1; ++k) lines *= x_shape[axes[k]];

real total = identity, carry = identity;
for (hal_index line = 0; line < lines; ++line) {
  hal_index rest = line;
  for (int k = count - 2; k >= 0; --k) {
    at[axes[k]] = k ? rest % x_shape[axes[k]] : rest;
    rest /= x_shape[axes[k]];
  }
  for (hal_index start = 0; start < length; start += longest_run) {
    real run = identity;
    for (at[last] = start; at[last] < min(start + longest_run, length); ++at[last]) {
      const real element = x_at(at);
      run = COMBINE(run, element);
    }
    run = COMBINE(run, carry);
    const real before = total;
    total = COMBINE(before, run);
    const bool is_finite = total - total == 0;
    if (is_sum) carry = is_finite ? run - (total - before) : 0;
  }
}
out = is_mean ? total / (lines * length) : total;
