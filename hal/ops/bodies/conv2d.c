const hal_index first_channel = filter / per_group * w_shape[1];
real sum = 0;
for (hal_index i = 0; i < filter_size[0]; ++i) {
  for (hal_index j = 0; j < filter_size[1]; ++j) {
    const hal_index v = row * stride[0] + i * dilation[0] - pad[0];
    const hal_index u = column * stride[1] + j * dilation[1] - pad[1];
    const bool inside = v >= 0 && v < x_shape[2] && u >= 0 && u < x_shape[3];
    // Padding is multiplied too, as in every other algorithm: 0 times infinity is NaN.
    for (hal_index channel = 0; channel < w_shape[1]; ++channel) {
      sum += (inside ? x(image, first_channel + channel, v, u) : 0) * w(filter, channel, i, j);
    }
  }
}
#ifdef bias_shape
sum += bias(filter);
#endif
out = sum;
