const hal_index taps = filter_size[0] * filter_size[1];
const hal_index channel = entry / taps, tap = entry % taps;
const hal_index sample = channel / per_group * taps + tap;

// An offset's whole part is split off first, so that a large image costs no precision.
const real down = offset(image, 2 * sample, row, column);
const real across = offset(image, 2 * sample + 1, row, column);
const real below = down - floor(down), beside = across - floor(across);
// Anything further is outside the image too, and would not fit an index. NaN is clamped as well.
const real far = 1 << 30;
const hal_index v = row * stride[0] + tap / filter_size[1] * dilation[0] - pad[0] +
                    (hal_index)fmin(fmax(floor(down), -far), far);
const hal_index u = column * stride[1] + tap % filter_size[1] * dilation[1] - pad[1] +
                    (hal_index)fmin(fmax(floor(across), -far), far);

real value = 0;
for (int i = 0; i < 2; ++i) {
  for (int j = 0; j < 2; ++j) {
    value += (i ? below : 1 - below) * (j ? beside : 1 - beside) * x(image, channel, v + i, u + j);
  }
}
#ifdef mask_shape
value *= mask(image, sample, row, column);
#endif
out = value;
