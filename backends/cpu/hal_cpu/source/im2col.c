// im2col. The window has the axes of `out`: (image, entry, patch), or (image, patch, entry) if it
// is transposed. Along the patches it takes whole rows of filter positions.

typedef ELEMENT_BITS __attribute__((may_alias)) bits;

// What one tap meets over some rows of filter positions. It is the same in every channel.
typedef struct {
  hal_index source;      // The offset in a plane of the first pixel that it meets.
  hal_index first, end;  // The positions from that pixel's up to the last one's.
  hal_index run;         // The positions of one row that are inside the image.
} footprint;

HAL_FUNCTION footprint footprint_of(const hal_arguments* args, hal_index tap, hal_index top,
                                    hal_index rows) {
  const hal_index i = tap / args->filter_size[1], j = tap % args->filter_size[1],
                  width = args->positions[1];
  const range lines = inside_range(args, 0, top, rows, i),
              columns = inside_range(args, 1, 0, width, j);
  if (lines.first == lines.end || columns.first == columns.end) return (footprint){.run = width};
  return (footprint){
      .source = pixel_under(args, 0, top + lines.first, i) * args->x.stride[2] +
                pixel_under(args, 1, columns.first, j) * args->x.stride[3],
      .first = lines.first * width + columns.first,
      .end = (lines.end - 1) * width + columns.end,
      .run = columns.end - columns.first,
  };
}

HAL_FUNCTION void unfold_plane(const hal_arguments* args, cell* to, hal_index step, hal_index count,
                               const x_element* plane, footprint tap) {
  const hal_index width = args->positions[1];
  const hal_index down = args->stride[0] * args->x.stride[2],
                  across = args->stride[1] * args->x.stride[3];
  const x_element* from = plane + tap.source;
  fill_run(to, step, 0, tap.first);
  if (down == width * across) {
    // The image's rows are as far apart as ours: copy them all at once, and mend the seams below.
    copy_run(to + tap.first * step, step, from, across, tap.end - tap.first);
  } else {
    for (hal_index at = tap.first; at < tap.end; at += width, from += down)
      copy_run(to + at * step, step, from, across, tap.run);
  }
  for (hal_index seam = tap.first + tap.run; seam < tap.first + width; ++seam) {
    for (hal_index at = seam; at < tap.end; at += width) to[at * step] = 0;
  }
  fill_run(to + tap.end * step, step, 0, count - tap.end);
}

// Entries [first, end) of the patches in some rows of positions, for one tap after another.
HAL_FUNCTION void unfold_by_tap(const hal_arguments* args, cell* to, const x_element* image,
                                hal_index first, hal_index end, hal_index top, hal_index rows) {
  const hal_index entry_step = args->out.stride[ENTRY_AXIS],
                  patch_step = args->out.stride[PATCH_AXIS];
  const hal_index channels = args->x.shape[1], taps = args->filter_size[0] * args->filter_size[1];
  const hal_index per_channel = args->channels_last ? 1 : taps;
  for (hal_index lead = first; lead < end;) {
    // The entries of one tap are neighbours if channels are last, and otherwise `taps` apart.
    const hal_index tap = args->channels_last ? lead / channels : lead % taps;
    const hal_index stop = args->channels_last ? min((tap + 1) * channels, end) : end;
    const footprint met = footprint_of(args, tap, top, rows);
    const x_element* plane =
        image + (args->channels_last ? lead % channels : lead / taps) * args->x.stride[1];
    for (hal_index entry = lead; entry < stop; entry += per_channel, plane += args->x.stride[1]) {
      unfold_plane(args, to + entry * entry_step, patch_step, rows * args->positions[1], plane,
                   met);
    }
    lead = args->channels_last ? stop : lead + 1 < first + taps ? lead + 1 : end;
  }
}

// On a small image, mending the seams would cost more than the copy. So an entry is copied whole,
// with what lies around its plane, under a mask of the positions at which its tap is inside.
enum { MOST_MASKED = 1 << 13, MOST_TAPS = 64 };

HAL_FUNCTION void unfold_masked(const hal_arguments* args, cell* to, const x_element* image,
                                hal_index first, hal_index end, hal_index top, hal_index rows) {
  const hal_index taps = args->filter_size[0] * args->filter_size[1], width = args->positions[1];
  const hal_index count = rows * width, across = args->stride[1] * args->x.stride[3];
  const hal_index step = args->out.stride[2],
                  last_plane = (args->x.shape[1] - 1) * args->x.stride[1];
  bits* const masks = hal_scratch();
  footprint met[MOST_TAPS];
  for (hal_index tap = 0; tap < taps; ++tap) {
    met[tap] = footprint_of(args, tap, top, rows);
    for (hal_index k = 0; k < count; ++k) masks[tap * count + k] = 0;
    for (hal_index at = met[tap].first; at < met[tap].end; at += width) {
      for (hal_index k = at; k < at + met[tap].run; ++k) masks[tap * count + k] = -1;
    }
  }
  to += first * args->out.stride[1];
  for (hal_index entry = first; entry < end; ++entry, to += args->out.stride[1]) {
    const hal_index tap = entry % taps, plane = entry / taps * args->x.stride[1];
    const hal_index start = plane + met[tap].source - met[tap].first * across;
    if (start >= 0 && start + count * across <= last_plane) {  // All of that is the image's memory.
      const bits *from = (const bits*)image + start, *mask = masks + tap * count;
      IN_BLOCKS(k, count, ((bits*)to)[k * step] = from[k * across] & mask[k])
    } else {
      unfold_plane(args, to, step, count, image + plane, met[tap]);
    }
  }
}

HAL_KERNEL(im2col) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis entries = HAL_WINDOW.axes[ENTRY_AXIS], patches = HAL_WINDOW.axes[PATCH_AXIS];
  const hal_index entry_step = args.out.stride[ENTRY_AXIS],
                  patch_step = args.out.stride[PATCH_AXIS];
  const hal_index channels = args.x.shape[1], taps = args.filter_size[0] * args.filter_size[1];
  const hal_index width = args.positions[1], end = min(entries.end, channels * taps);
  const hal_index top = patches.start / width, bottom = patches.end / width;
  // What is being written should stay in cache: a row of patches, or about 16 KB of entries.
  const hal_index band = args.transposed ? 1 : bottom - top;
  const hal_index group =
      args.transposed ? end
                      : taps * max(16384 / (hal_index)sizeof(cell) / (taps * band * width), 1);
  const bool is_masked =
      !args.transposed && !args.channels_last && taps <= MOST_TAPS && args.x.stride[3] > 0 &&
      taps * band * width <= MOST_MASKED &&
      args.stride[0] * args.x.stride[2] == width * args.stride[1] * args.x.stride[3];
  cell one;
  out_store(&one, 1);

  HAL_FOR(0, number) {
    const x_element* image = args.x.data + number * args.x.stride[0];
    for (hal_index row = top; row < bottom; row += band) {
      cell* to = args.out.data + number * args.out.stride[0] + row * width * patch_step;
      if (end < entries.end) fill_run(to + end * entry_step, patch_step, one, band * width);
      if (args.transposed && args.channels_last) {
        const patch_place origin = place_of(&args, entries.start, channels);
        for (hal_index column = 0; column < width; ++column) {
          gather_patch(&args, to + column * patch_step + entries.start * entry_step, entry_step,
                       image, channels, row, column, origin, end - entries.start);
        }
      } else if (is_masked) {
        unfold_masked(&args, to, image, entries.start, end, row, band);
      } else {
        for (hal_index first = entries.start; first < end; first += group) {
          unfold_by_tap(&args, to, image, first, min(first + group, end), row, band);
        }
      }
    }
  }
}
