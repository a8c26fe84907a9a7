const hal_index per_group = w_shape[0] / out_shape[0], filter = panel * out_shape[5] + lane;
const int bits = 32 / per_word;
hal_uint32 parts = 0;
for (int k = 0; k < per_word; ++k) {
  if (filter >= per_group || word * per_word + k >= w_shape[1]) continue;
  const hal_uint32 weight = w(group * per_group + filter, word * per_word + k, i, j);
  parts |= (weight & ((1u << bits) - 1)) << k * bits;
}
out = parts;
