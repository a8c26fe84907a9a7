const hal_index first_channel = filter / per_group * w_shape[1];
hal_uint32 sum = 0;  // It may wrap.
for (hal_index i = 0; i < filter_size[0]; ++i) {
  for (hal_index j = 0; j < filter_size[1]; ++j) {
    const hal_index v = row * stride[0] + i * dilation[0] - pad[0];
    const hal_index u = column * stride[1] + j * dilation[1] - pad[1];
    if (v < 0 || v >= x_shape[2] || u < 0 || u >= x_shape[3]) continue;
    for (hal_index channel = 0; channel < w_shape[1]; ++channel) {
      const hal_uint32 centred = x(image, first_channel + channel, v, u) - zero();
      sum += centred * w(filter, channel, i, j);
    }
  }
}
