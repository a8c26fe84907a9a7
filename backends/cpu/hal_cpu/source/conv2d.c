// Convolution as a product whose left factor is never stored whole: a row is an output pixel's
// patch, listed as (i, j, channel), and a column is a filter. `packed` is
// (groups, panels, kh, kw, channels, PANEL). Pixels are counted through the window's images, rows
// and columns, so that tiles stay full on small images.

struct job {
  const hal_arguments* args;
  hal_axis images, rows, columns;
  hal_index channels;                     // In a group.
  hal_index first_channel, first_filter;  // Of this group.
};

typedef struct {
  hal_index image, row, column;
} pixel;

HAL_FUNCTION pixel pixel_at(const job* job, hal_index number) {
  const hal_index width = job->columns.end - job->columns.start, line = number / width;
  const hal_index height = job->rows.end - job->rows.start;
  return (pixel){job->images.start + line / height, job->rows.start + line % height,
                 job->columns.start + number % width};
}

// Moves on by `count` pixels, which must not reach beyond the row.
HAL_FUNCTION void move_on(const job* job, pixel* at, hal_index count) {
  if ((at->column += count) < job->columns.end) return;
  at->column = job->columns.start;
  if (++at->row == job->rows.end) at->row = job->rows.start, ++at->image;
}

HAL_FUNCTION const x_element* image_at(const job* job, pixel at) {
  const x_tensor* x = &job->args->x;
  return x->data + at.image * x->stride[0] + job->first_channel * x->stride[1];
}

HAL_FUNCTION operand fetch(const job* job, hal_index first, hal_index count, hal_index start,
                           hal_index depth, real* scratch) {
  const hal_arguments* args = job->args;
  const patch_place origin = place_of(args, start, job->channels);
  pixel at = pixel_at(job, first);
  // A pointwise filter's patches are the pixels, evenly spaced unless the window skips some.
  const hal_index height = job->rows.end - job->rows.start,
                  width = job->columns.end - job->columns.start;
  if (args->is_pointwise && width == args->x.shape[3] &&
      (job->images.size == 1 || height == args->x.shape[2])) {
    const hal_index channels = args->x.shape[1], pixel = at.row * width + at.column;
    return (operand){(const real*)image_at(job, at) + pixel * channels + start, channels, 1};
  }
  if (args->channels_last) {
    for (hal_index done = 0; done < count; ++done, move_on(job, &at, 1)) {
      gather_patch(args, scratch + done * depth, 1, image_at(job, at), job->channels, at.row,
                   at.column, origin, depth);
    }
    return (operand){scratch, depth, 1};
  }
  for (hal_index done = 0, run; done < count; done += run, move_on(job, &at, run)) {
    run = min(count - done, job->columns.end - at.column);
    patch_place place = origin;
    for (hal_index k = 0; k < depth; ++k, advance(args, &place, 1, job->channels)) {
      gather_positions(args, scratch + k * BLOCK_ROWS + done, 1,
                       image_at(job, at) + place.channel * args->x.stride[1], place.i, place.j,
                       at.row, at.column, run);
    }
  }
  return (operand){scratch, 1, BLOCK_ROWS};
}

HAL_FUNCTION void finish(const job* job, hal_index first, hal_index count, hal_index column,
                         hal_index columns, const real* sums) {
  pixel at = pixel_at(job, first);
  for (hal_index i = 0; i < count; ++i, move_on(job, &at, 1)) {
    HAL_INDEPENDENT for (hal_index j = 0; j < columns; ++j) {
      const hal_index point[] = {at.image, job->first_filter + column + j, at.row, at.column};
      hal_finish(job->args, point, sums[i * PANEL + j]);
    }
  }
}

HAL_KERNEL(conv2d) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis images = HAL_WINDOW.axes[args.loop_of[0]],
                 filters = HAL_WINDOW.axes[args.loop_of[1]];
  const hal_axis rows = HAL_WINDOW.axes[args.loop_of[2]],
                 columns = HAL_WINDOW.axes[args.loop_of[3]];
  const hal_index pixels = images.size * (rows.end - rows.start) * (columns.end - columns.start);
  const hal_index channels = args.packed.shape[4], per_group = args.per_group;
  const hal_index depth = args.filter_size[0] * args.filter_size[1] * channels;

  for (hal_index group = filters.start / per_group; group * per_group < filters.end; ++group) {
    const job job = {&args, images, rows, columns, channels, group * channels, group * per_group};
    multiply(&job, pixels, max(filters.start - job.first_filter, 0),
             min(filters.end - job.first_filter, per_group),
             args.packed.data + group * args.packed.stride[0], depth);
  }
}
