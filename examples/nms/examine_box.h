// The parallel part of non-maximum suppression, in one text for C, OpenCL and CUDA. The file that
// includes it says what DEVICE_CODE and GLOBAL mean, and `real` is the tensors' type.
//
// Box i fills row i of the table: its place by falling score, then a bit for each box it overlaps.

// clang-format off
DEVICE_CODE(
void examine_box(int i, int count, real threshold,
                 GLOBAL const char* boxes, long box_stride, long side_stride,
                 GLOBAL const char* scores, long score_stride, GLOBAL unsigned* table) {
  GLOBAL unsigned* row = table + (long)i * (1 + (count + 31) / 32);
  real own[4], other[4];
  for (int k = 0; k < 4; ++k) own[k] = *(GLOBAL const real*)(boxes + i * box_stride + k * side_stride);
  // A score that is NaN comes last, so that every box has a place of its own.
  const real score = fmax(*(GLOBAL const real*)(scores + i * score_stride), (real)-INFINITY);

  unsigned place = 0;
  for (int j = 0; j < count; ++j) {
    const real rival = fmax(*(GLOBAL const real*)(scores + j * score_stride), (real)-INFINITY);
    place += rival > score || (rival == score && j < i);

    for (int k = 0; k < 4; ++k) other[k] = *(GLOBAL const real*)(boxes + j * box_stride + k * side_stride);
    const real width = fmax(fmin(own[2], other[2]) - fmax(own[0], other[0]), (real)0);
    const real height = fmax(fmin(own[3], other[3]) - fmax(own[1], other[1]), (real)0);
    const real areas = (own[2] - own[0]) * (own[3] - own[1]) + (other[2] - other[0]) * (other[3] - other[1]);
    const unsigned overlaps = width * height > threshold * (areas - width * height);
    if (j % 32 == 0) row[1 + j / 32] = 0;
    row[1 + j / 32] |= overlaps << j % 32;
  }
  row[0] = place;
}
)
// clang-format on
