// A pixel gathers from the patches that cover it, so no two points write one element.
const hal_index channels = out_shape[1], taps = filter_size[0] * filter_size[1];
real sum = 0;
for (hal_index i = 0; i < filter_size[0]; ++i) {
  const hal_index top = row + pad[0] - i * dilation[0], patch_row = top / stride[0];
  if (top < 0 || patch_row * stride[0] != top || patch_row >= positions[0]) continue;
  for (hal_index j = 0; j < filter_size[1]; ++j) {
    const hal_index left = column + pad[1] - j * dilation[1], patch_column = left / stride[1];
    if (left < 0 || patch_column * stride[1] != left || patch_column >= positions[1]) continue;
    const hal_index tap = i * filter_size[1] + j, patch = patch_row * positions[1] + patch_column;
    const hal_index entry = channels_last ? tap * channels + channel : channel * taps + tap;
    sum += transposed ? cols(image, patch, entry) : cols(image, entry, patch);
  }
}
out = sum;
