const hal_index first = column / block * block;
float peak = 0;
for (hal_index k = first; k < min(first + block, x_shape[1]); ++k) {
  const float magnitude = fabs((float)x(row, k));
  peak = magnitude > peak || magnitude != magnitude ? magnitude : peak;
}
const float scale = peak / 127, inverse = 1 / (scale < 0x1p-126f ? 0x1p-126f : scale);
out = rint((float)x(row, column) * inverse) * scale;
