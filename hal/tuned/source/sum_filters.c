hal_uint32 sum = 0;
for (hal_index channel = 0; channel < w_shape[1]; ++channel) {
  for (hal_index i = 0; i < w_shape[2]; ++i) {
    for (hal_index j = 0; j < w_shape[3]; ++j) sum += w(filter, channel, i, j);
  }
}
out = sum;
