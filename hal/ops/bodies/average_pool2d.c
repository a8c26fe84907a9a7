real sum = 0;
hal_index count = 0;
for (hal_index i = 0; i < filter_size[0]; ++i) {
  for (hal_index j = 0; j < filter_size[1]; ++j) {
    const hal_index v = row * stride[0] + i * dilation[0] - pad[0];
    const hal_index u = column * stride[1] + j * dilation[1] - pad[1];
    sum += x(image, channel, v, u);
    count += v >= -counted_before[0] && v < x_shape[2] + counted_after[0] &&
             u >= -counted_before[1] && u < x_shape[3] + counted_after[1];
  }
}
out = sum / count;
