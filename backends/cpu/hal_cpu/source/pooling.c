// The maximum or the mean under a filter of any size. Only the taps inside the image are visited,
// each for a run of results: of channels with CHANNELS_LAST, or else of columns.

enum { RUN = 256 };

// Along an axis, the taps that lie in [low, high) when the filter is at `position`.
HAL_FUNCTION range taps_within(const hal_arguments* args, const int axis, hal_index position,
                               hal_index low, hal_index high) {
  const hal_index corner = pixel_under(args, axis, position, 0), step = args->dilation[axis];
  const hal_index end = min((max(high - corner, 0) + step - 1) / step, args->filter_size[axis]);
  return (range){min((max(low - corner, 0) + step - 1) / step, end), end};
}

HAL_FUNCTION hal_index counted(const hal_arguments* args, const int axis, hal_index position) {
  const hal_index high = args->x.shape[2 + axis] + COUNTS_PADDING * args->pad_after[axis];
  const range taps = taps_within(args, axis, position, -COUNTS_PADDING * args->pad[axis], high);
  return taps.end - taps.first;
}

// From `at` and `channel` on.
HAL_FUNCTION void pool(const hal_arguments* args, pixel at, hal_index channel, hal_index count) {
  enum { IN_CHANNELS = CHANNELS_LAST, IN_COLUMNS = !CHANNELS_LAST };  // The steps of the run.
  const range down = taps_within(args, 0, at.row, 0, args->x.shape[2]);
  const range across = CHANNELS_LAST ? taps_within(args, 1, at.column, 0, args->x.shape[3])
                                     : (range){0, args->filter_size[1]};
  x_value results[RUN] ALIGNED;
  VECTORISED for (hal_index k = 0; k < count; ++k) results[k] = args->identity;
  for (hal_index i = down.first; i < down.end; ++i) {
    for (hal_index j = across.first; j < across.end; ++j) {
      const range run =
          CHANNELS_LAST ? (range){0, count} : inside_range(args, 1, at.column, count, j);
      VECTORISED for (hal_index k = run.first; k < run.end; ++k) {
        const hal_index point[] = {at.image, channel + k * IN_CHANNELS,
                                   pixel_under(args, 0, at.row, i),
                                   pixel_under(args, 1, at.column + k * IN_COLUMNS, j)};
        const x_value x = x_get(&args->x, point);
        // Subtracting a NaN spreads it, and needs no branch in the loop's scalar tail.
        results[k] = AVERAGES ? results[k] + x : max(results[k], x) - (x != x ? x : 0);
      }
    }
  }
  const hal_index rows = counted(args, 0, at.row);
  for (hal_index k = 0; AVERAGES && k < count; ++k)
    results[k] /= rows * counted(args, 1, at.column + k * IN_COLUMNS);
  VECTORISED for (hal_index k = 0; k < count; ++k) {
    const hal_index point[] = {at.image, channel + k * IN_CHANNELS, at.row,
                               at.column + k * IN_COLUMNS};
    hal_finish(args, point, results[k]);
  }
}

// The window is (image, row, column, channel), or (image, channel, row, column).
HAL_KERNEL(pooling) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis last = HAL_WINDOW.axes[3];
  HAL_FOR(0, image) HAL_FOR(1, outer) HAL_FOR(2, inner) {
    for (hal_index first = last.start; first < last.end; first += RUN) {
      const pixel at = CHANNELS_LAST ? (pixel){image, outer, inner} : (pixel){image, inner, first};
      pool(&args, at, CHANNELS_LAST ? first : outer, min(last.end - first, RUN));
    }
  }
}
