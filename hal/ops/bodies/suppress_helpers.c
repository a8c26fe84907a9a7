bool beats(hal_int64 image, hal_int64 kind, hal_int64 a, hal_int64 b) {
  const real ours = scores(image, kind, a), theirs = scores(image, kind, b);
  return ours > theirs || (ours == theirs && a < b);
}

// The intersection of two boxes over their union.
real overlap(hal_int64 image, hal_int64 a, hal_int64 b) {
  real shared = 1, area = 1, other_area = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const real low = boxes(image, a, axis), high = boxes(image, a, axis + 2);
    const real other_low = boxes(image, b, axis), other_high = boxes(image, b, axis + 2);
    shared *= max(min(high, other_high) - max(low, other_low), (real)0);
    area *= high - low, other_area *= other_high - other_low;
  }
  return shared / (area + other_area - shared);
}
