// A tap that falls outside the image repeats the nearest one inside. That cannot change a maximum,
// and it leaves no branch in the way of vectorising.
const hal_index top = row * stride[0] - pad[0], left = column * stride[1] - pad[1];
const hal_index first_i = (max(-top, 0) + dilation[0] - 1) / dilation[0];
const hal_index first_j = (max(-left, 0) + dilation[1] - 1) / dilation[1];
const hal_index last_i =
    min((x_shape[2] - top + dilation[0] - 1) / dilation[0], filter_size[0]) - 1;
const hal_index last_j =
    min((x_shape[3] - left + dilation[1] - 1) / dilation[1], filter_size[1]) - 1;
out = lowest;
if ((first_i > last_i) | (first_j > last_j)) return;

HAL_UNROLL for (hal_index i = 0; i < filter_size[0]; ++i) {
  HAL_UNROLL for (hal_index j = 0; j < filter_size[1]; ++j) {
    const x_value pixel = x(image, channel, top + min(max(i, first_i), last_i) * dilation[0],
                            left + min(max(j, first_j), last_j) * dilation[1]);
    out = (pixel > out) | (pixel != pixel) ? pixel : out;
  }
}
