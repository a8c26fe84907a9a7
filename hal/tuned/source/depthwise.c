// One filter for each channel. `packed` is (1, kh, kw, 1, channels), so that with channels last
// both reads of a tap are adjacent from one point to the next.
real sum = 0;
HAL_UNROLL for (hal_index i = 0; i < filter_size[0]; ++i) {
  HAL_UNROLL for (hal_index j = 0; j < filter_size[1]; ++j) {
    const hal_index v = row * stride[0] + i * dilation[0] - pad[0];
    const hal_index u = column * stride[1] + j * dilation[1] - pad[1];
    const bool inside = (v >= 0) & (v < x_shape[2]) & (u >= 0) & (u < x_shape[3]);
    const real pixel = x(image, channel, inside ? v : 0, inside ? u : 0);
    sum += (inside ? pixel : 0) * packed(0, i, j, 0, channel);
  }
}
out = sum;
