const hal_index filter = transposed ? j : i;
hal_index entry = transposed ? i : j;
#ifdef bias_shape
if (entry == out_shape[!transposed] - 1) {
  out = bias(filter);
  return;
}
#endif
hal_index at[w_rank] = {filter};
for (int k = w_rank - 2; k >= 0; --k) {
  at[axes[k]] = entry % w_shape[axes[k]];
  entry /= w_shape[axes[k]];
}
out = w_at(at);
