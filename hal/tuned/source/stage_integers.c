// An element holds `parts` channels. Those beyond the last meet weights of 0, so any will do.
const hal_index v = row - pad[0], u = column - pad[1];
const bool inside = (v >= 0) & (v < x_shape[2]) & (u >= 0) & (u < x_shape[3]);
const int bits = 32 / parts, added = shift - (centres ? zero() : 0);
hal_uint32 word = 0;
HAL_UNROLL for (int k = 0; k < parts; ++k) {
  const hal_index channel = parts == 1 ? place : min(place * parts + k, channels[0] - 1);
  const hal_uint32 level =
      added + (inside ? x(image, group * channels[0] + channel, v, u) : zero());
  word |= (level & ~0u >> (32 - bits)) << k * bits;
}
out = word;
