// im2col. A work-item takes one channel at one position of the filter, and writes each tap's entry,
// so its index arithmetic is shared by all of them. The fastest loop follows the output's memory.
// One channel beyond the last stands for the row of ones.

HAL_FUNCTION void unfold(const hal_arguments* args, hal_index image, hal_index channel,
                         hal_index row, hal_index column) {
  const hal_index channels = args->x.shape[1], taps = args->filter_size[0] * args->filter_size[1];
  const hal_index entry_step = args->out.stride[1 + TRANSPOSED];
  HAL_GLOBAL out_element* patch =
      args->out.data + image * args->out.stride[0] +
      (row * args->positions[1] + column) * args->out.stride[2 - TRANSPOSED];
  if (channel == channels) {
    out_store(patch + channels * taps * entry_step, 1);
    return;
  }
  HAL_GLOBAL const x_element* plane =
      args->x.data + image * args->x.stride[0] + channel * args->x.stride[1];
  for (hal_index i = 0; i < args->filter_size[0]; ++i) {
    for (hal_index j = 0; j < args->filter_size[1]; ++j) {
      const hal_index v = row * args->stride[0] + i * args->dilation[0] - args->pad[0];
      const hal_index u = column * args->stride[1] + j * args->dilation[1] - args->pad[1];
      const bool inside = (v >= 0) & (v < args->x.shape[2]) & (u >= 0) & (u < args->x.shape[3]);
      const hal_index tap = i * args->filter_size[1] + j;
      const hal_index entry = args->channels_last ? tap * channels + channel : channel * taps + tap;
      patch[entry * entry_step] = inside ? plane[v * args->x.stride[2] + u * args->x.stride[3]] : 0;
    }
  }
}

HAL_KERNEL(im2col) {
  const hal_arguments args = HAL_ARGUMENTS;
#if TRANSPOSED
  HAL_FOR(0, image)
  HAL_FOR(1, row)
  HAL_FOR(2, column)
  HAL_FOR_LAST(3, channel)
#else
  HAL_FOR(0, image)
  HAL_FOR(1, channel)
  HAL_FOR(2, row)
  HAL_FOR_LAST(3, column)
#endif
  unfold(&args, image, channel, row, column);
}
