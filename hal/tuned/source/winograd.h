// The transforms of Winograd's F(SQUARE x SQUARE, 3x3), along one axis and in place. `lanes` is
// `real` or a vector of it. winograd.py has the interpolation points.

// SQUARE is the side of a tile.
enum { PATCH = SQUARE + 2, PLANES = PATCH * PATCH };

#if SQUARE == 2
HAL_FUNCTION void transform_input(lanes* d, int step) {
  const lanes d1 = d[step], d2 = d[2 * step];
  d[0] = d2 - d[0];
  d[step] = d2 + d1;
  d[2 * step] = d2 - d1;
  d[3 * step] -= d1;
}

HAL_FUNCTION void transform_output(lanes* m, int step) {
  m[0] += m[step] + m[2 * step];
  m[step] = m[step] - m[2 * step] + m[3 * step];
}
#else
#define NEAR ((real)0.75f)
#define FAR ((real)1.5f)

HAL_FUNCTION void transform_input(lanes* d, int step) {
  const real near2 = NEAR * NEAR, far2 = FAR * FAR;
  const lanes d1 = d[step], d2 = d[2 * step], d3 = d[3 * step], d4 = d[4 * step];
  const lanes near_even = d4 - far2 * d2, near_odd = d3 - far2 * d1;
  const lanes far_even = d4 - near2 * d2, far_odd = d3 - near2 * d1;
  d[0] = d4 - (near2 + far2) * d2 + near2 * far2 * d[0];
  d[step] = near_even + NEAR * near_odd;
  d[2 * step] = near_even - NEAR * near_odd;
  d[3 * step] = far_even + FAR * far_odd;
  d[4 * step] = far_even - FAR * far_odd;
  d[5 * step] = d[5 * step] - (near2 + far2) * d3 + near2 * far2 * d1;
}

HAL_FUNCTION void transform_output(lanes* m, int step) {
  const lanes near_even = m[step] + m[2 * step], near_odd = m[step] - m[2 * step];
  const lanes far_even = m[3 * step] + m[4 * step], far_odd = m[3 * step] - m[4 * step];
  m[0] += near_even + far_even;
  m[step] = NEAR * near_odd + FAR * far_odd;
  m[2 * step] = NEAR * NEAR * near_even + FAR * FAR * far_even;
  m[3 * step] = m[5 * step] + NEAR * NEAR * NEAR * near_odd + FAR * FAR * FAR * far_odd;
}
#endif
