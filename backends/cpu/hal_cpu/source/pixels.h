// The output pixels of a convolution whose window is (image, row, column, filter).

enum { IMAGES, ROWS, COLUMNS, FILTERS };

typedef struct {
  hal_index image, row, column;
} pixel;

// Pixels are counted through the window's images, rows and columns, so that tiles stay full on
// small images. With a `step` above 1, they are the corners of tiles that cover the window.
HAL_FUNCTION hal_index count_along(hal_axis axis, int step) {
  return (axis.end - axis.start + step - 1) / step;
}

HAL_FUNCTION hal_index count_pixels(const hal_axis* axes, int step) {
  return count_along(axes[IMAGES], 1) * count_along(axes[ROWS], step) *
         count_along(axes[COLUMNS], step);
}

HAL_FUNCTION void list_pixels(pixel* list, const hal_axis* axes, int step, hal_index first,
                              hal_index count) {
  const hal_index width = count_along(axes[COLUMNS], step), height = count_along(axes[ROWS], step);
  const hal_index line = first / width;
  pixel at = {axes[IMAGES].start + line / height, axes[ROWS].start + line % height * step,
              axes[COLUMNS].start + first % width * step};
  for (hal_index i = 0; i < count; ++i) {
    list[i] = at;
    if ((at.column += step) < axes[COLUMNS].end) continue;
    at.column = axes[COLUMNS].start;
    if ((at.row += step) >= axes[ROWS].end) at.row = axes[ROWS].start, ++at.image;
  }
}

// Applies the epilogue to the sums of `run` pixels along a row, `pitch` apart, under `count`
// neighbouring filters, and stores them.
HAL_FUNCTION void finish_run(const hal_arguments* args, pixel at, hal_index run, hal_index first,
                             hal_index count, const real* sums, hal_index pitch) {
#ifdef FINISH_RUN
  FINISH_RUN(args, (hal_index[]){at.image, first, at.row, at.column}, run, count, sums, pitch);
#else
  HAL_ROLLED for (hal_index column = at.column; column < at.column + run; ++column, sums += pitch) {
    VECTORISED for (hal_index k = 0; k < count; ++k)
        hal_finish(args, (const hal_index[]){at.image, first + k, at.row, column}, sums[k]);
  }
#endif
}

// A vector of channels of the images `x`, which are `step` apart.
HAL_FUNCTION vector load_channels(const x_element* from, hal_index step) {
  if (sizeof(x_element) == sizeof(real) && step == 1) return *(const vector*)from;
  real lanes[LANES];
  VECTORISED for (int lane = 0; lane < LANES; ++lane) lanes[lane] = x_load(from + lane * step);
  return *(vector*)lanes;
}
