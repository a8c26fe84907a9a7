// A tap outside the image reads the nearest pixel and drops it, which leaves no branch in the way
// of vectorising. The divisor is counted along each axis apart.
const hal_index top = row * stride[0] - pad[0], left = column * stride[1] - pad[1];
hal_index rows = 0, columns = 0;
HAL_UNROLL for (hal_index i = 0, v = top; i < filter_size[0]; ++i, v += dilation[0]) rows +=
    (v >= -counted_before[0]) & (v < x_shape[2] + counted_after[0]);
HAL_UNROLL for (hal_index j = 0, u = left; j < filter_size[1]; ++j, u += dilation[1]) columns +=
    (u >= -counted_before[1]) & (u < x_shape[3] + counted_after[1]);

real sum = 0;
HAL_UNROLL for (hal_index i = 0, v = top; i < filter_size[0]; ++i, v += dilation[0]) {
  HAL_UNROLL for (hal_index j = 0, u = left; j < filter_size[1]; ++j, u += dilation[1]) {
    const bool inside = (v >= 0) & (v < x_shape[2]) & (u >= 0) & (u < x_shape[3]);
    const real pixel = x(image, channel, inside ? v : 0, inside ? u : 0);
    sum += inside ? pixel : 0;
  }
}
out = sum / (real)(rows * columns);
