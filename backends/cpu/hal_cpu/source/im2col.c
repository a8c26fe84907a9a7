// im2col. The window has the axes of `out`: (image, entry, patch), or (image, patch, entry) if it
// is transposed. Along the patches it takes whole rows of filter positions.

// What tap (i, j) meets in one plane, for rows [top, top + rows) of filter positions.
HAL_FUNCTION void unfold_plane(const hal_arguments* args, cell* to, hal_index step,
                               const x_element* plane, hal_index i, hal_index j, hal_index top,
                               hal_index rows) {
  const hal_index width = args->positions[1];
  const hal_index down = args->stride[0] * args->x.stride[2],
                  across = args->stride[1] * args->x.stride[3];
  const range lines = inside_range(args, 0, top, rows, i),
              columns = inside_range(args, 1, 0, width, j);
  if (lines.first == lines.end || columns.first == columns.end) {
    fill_run(to, step, 0, rows * width);
    return;
  }
  const x_element* from = plane + pixel_under(args, 0, top + lines.first, i) * args->x.stride[2] +
                          pixel_under(args, 1, columns.first, j) * args->x.stride[3];
  const hal_index first = lines.first * width + columns.first,
                  end = (lines.end - 1) * width + columns.end;
  const hal_index run = columns.end - columns.first;

  fill_run(to, step, 0, first);
  if (down == width * across) {
    // The image's rows are as far apart as ours: copy them all at once, and mend the seams below.
    copy_run(to + first * step, step, from, across, end - first);
  } else {
    for (hal_index at = first; at < end; at += width, from += down)
      copy_run(to + at * step, step, from, across, run);
  }
  for (hal_index seam = first + run; seam < first + width; ++seam) {
    for (hal_index at = seam; at < end; at += width) to[at * step] = 0;
  }
  fill_run(to + end * step, step, 0, rows * width - end);
}

HAL_KERNEL(im2col) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis entries = HAL_WINDOW.axes[1 + args.transposed],
                 patches = HAL_WINDOW.axes[2 - args.transposed];
  const hal_index entry_step = args.out.stride[1 + args.transposed],
                  patch_step = args.out.stride[2 - args.transposed];
  const hal_index channels = args.x.shape[1], taps = args.filter_size[0] * args.filter_size[1];
  const hal_index width = args.positions[1], end = min(entries.end, channels * taps);
  const hal_index top = patches.start / width, rows = patches.end / width - top;
  cell one;
  out_store(&one, 1);

  HAL_FOR(0, number) {
    const x_element* image = args.x.data + number * args.x.stride[0];
    cell* to = args.out.data + number * args.out.stride[0] + patches.start * patch_step;
    if (end < entries.end) fill_run(to + end * entry_step, patch_step, one, rows * width);
    if (entries.start >= end) continue;

    if (args.transposed && args.channels_last) {
      const patch_place origin = place_of(&args, entries.start, channels);
      to += entries.start * entry_step;
      for (hal_index row = top; row < top + rows; ++row) {
        for (hal_index column = 0; column < width; ++column, to += patch_step) {
          gather_patch(&args, to, entry_step, image, channels, row, column, origin,
                       end - entries.start);
        }
      }
      continue;
    }
    // Transposed, a row of positions at a time keeps the lines being written in cache.
    const hal_index band = args.transposed ? 1 : rows;
    for (hal_index done = 0; done < rows; done += band) {
      for (hal_index entry = entries.start; entry < end; ++entry) {
        const hal_index channel = args.channels_last ? entry % channels : entry / taps;
        const hal_index tap = args.channels_last ? entry / channels : entry % taps;
        unfold_plane(&args, to + entry * entry_step + done * width * patch_step, patch_step,
                     image + channel * args.x.stride[1], tap / args.filter_size[1],
                     tap % args.filter_size[1], top + done, band);
      }
    }
  }
}
