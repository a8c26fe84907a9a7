const hal_index block_size = 2 * packed_shape[2];
real sum = 0;
for (hal_index first = 0, block = 0; first < a_shape[1]; first += block_size, ++block) {
  const real zero = zeros(column, block);
  real part = 0;
  for (hal_index k = 0; k < min(block_size, a_shape[1] - first); ++k)
    part += a(row, first + k) * ((packed(column, block, k / 2) >> k % 2 * 4 & 15) - zero);
  sum += part * scales(column, block);
}
out = sum;
