// Groups with too few filters for a tile. `packed` is (1, kh, kw, channels of a group, filters), so
// neighbouring points read adjacent weights, and those of a group the same pixels.
const hal_index channels = packed_shape[3], first = filter / per_group * channels;
real sum = 0;
for (hal_index i = 0; i < filter_size[0]; ++i) {
  for (hal_index j = 0; j < filter_size[1]; ++j) {
    const hal_index v = row * stride[0] + i * dilation[0] - pad[0];
    const hal_index u = column * stride[1] + j * dilation[1] - pad[1];
    const bool inside = (v >= 0) & (v < x_shape[2]) & (u >= 0) & (u < x_shape[3]);
    for (hal_index k = 0; k < channels; ++k)
      sum = fma(inside ? (real)x(image, first + k, v, u) : 0, packed(0, i, j, k, filter), sum);
  }
}
out = sum;
