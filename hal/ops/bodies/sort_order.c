bool precedes(hal_int64 row, hal_int64 first, hal_int64 second, bool descends) {
  for (hal_int64 k = 0; k < x_shape[2]; ++k) {
    const x_value a = x(row, first, k), b = x(row, second, k);
    if ((a != b) & ((a == a) | (b == b))) return ((a < b) | (b != b)) != descends;
  }
  return first < second;
}
