// col2im. A tile of one output plane is summed on the stack, tap after tap, and then stored. So a
// pixel's terms are always added in one order, and no two threads write the same pixel.

// A tile is as tall as fits, because a whole plane reads its columns in one run.
enum { TILE_PIXELS = 4096, TILE_WIDTH = 256 };

// The filter positions along an axis whose tap lies on the pixels [start, end), and the first one's
// pixel.
typedef struct {
  hal_index first, count, pixel;
} positions;

HAL_FUNCTION positions covering(const hal_arguments* args, int axis, hal_index tap, hal_index start,
                                hal_index end) {
  const hal_index shift = tap * args->dilation[axis] - args->pad[axis], step = args->stride[axis];
  const hal_index first = (max(start - shift, 0) + step - 1) / step;
  const hal_index stop = min((max(end - shift, 0) + step - 1) / step, args->positions[axis]);
  return (positions){first, stop - first, first * step + shift};
}

// A row of sums keeps together the pixels that are one stride apart, which one tap adds to.
HAL_FUNCTION hal_index slot_of(const hal_arguments* args, hal_index column, hal_index width) {
  const hal_index step = args->stride[1];
  return column % step * (width / step) + min(column % step, width % step) + column / step;
}

HAL_FUNCTION void fold_tile(const hal_arguments* args, hal_index image, hal_index channel,
                            hal_index top, hal_index height, hal_index left, hal_index width) {
  const hal_index entry_step = args->cols.stride[ENTRY_AXIS],
                  patch_step = args->cols.stride[PATCH_AXIS];
  const hal_index taps = args->filter_size[0] * args->filter_size[1];
  real sums[TILE_PIXELS] ALIGNED;
  for (hal_index k = 0; k < height * width; ++k) sums[k] = 0;

  for (hal_index tap = 0; tap < taps; ++tap) {
    const positions rows = covering(args, 0, tap / args->filter_size[1], top, top + height);
    const positions columns = covering(args, 1, tap % args->filter_size[1], left, left + width);
    const hal_index entry =
        args->channels_last ? tap * args->out.shape[1] + channel : channel * taps + tap;
    const hal_index slot = slot_of(args, columns.pixel - left, width);
    for (hal_index i = 0; i < rows.count; ++i) {
      const hal_index patch = (rows.first + i) * args->positions[1] + columns.first;
      const cols_element* from =
          args->cols.data + image * args->cols.stride[0] + entry * entry_step + patch * patch_step;
      const hal_index to = (rows.pixel + i * args->stride[0] - top) * width + slot;
      VECTORISED for (hal_index j = 0; j < columns.count; ++j) sums[to + j] +=
          cols_load(from + j * patch_step);
    }
  }
  for (hal_index i = 0; i < height; ++i) {
    for (hal_index j = 0; j < width; ++j) {
      out_set(&args->out, (const hal_index[]){image, channel, top + i, left + j},
              sums[i * width + slot_of(args, j, width)]);
    }
  }
}

HAL_KERNEL(col2im) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis rows = HAL_WINDOW.axes[2], columns = HAL_WINDOW.axes[3];
  HAL_FOR(0, image) HAL_FOR(1, channel) {
    for (hal_index left = columns.start; left < columns.end; left += TILE_WIDTH) {
      const hal_index width = min(columns.end - left, TILE_WIDTH), height = TILE_PIXELS / width;
      for (hal_index top = rows.start; top < rows.end; top += height)
        fold_tile(&args, image, channel, top, min(rows.end - top, height), left, width);
    }
  }
}
