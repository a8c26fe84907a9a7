const hal_index entry = transposed ? j : i, patch = transposed ? i : j;
const hal_index channels = x_shape[1], taps = filter_size[0] * filter_size[1];
if (entry == channels * taps) {
  out = 1;  // The row that meets the bias.
  return;
}
const hal_index channel = channels_last ? entry % channels : entry / taps;
const hal_index tap = channels_last ? entry / channels : entry % taps;
out = x(image, channel,
        patch / positions[1] * stride[0] + tap / filter_size[1] * dilation[0] - pad[0],
        patch % positions[1] * stride[1] + tap % filter_size[1] * dilation[1] - pad[1]);
