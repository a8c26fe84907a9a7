// Convolution with one filter for each channel. `packed` is (1, kh, kw, channels). There is nothing
// to reuse in registers, so the work is vectorised along whichever axis is adjacent in memory.

enum { RUN = 512 };  // Channels or columns at a time.

// The window is (image, row, column, channel). Padding reads from a run of zeros.
HAL_FUNCTION void across_channels(const hal_arguments* args, const hal_axis* axes, hal_index image,
                                  hal_index row) {
  static const x_element zeros[RUN];
  const hal_index* stride = args->x.stride;
  for (hal_index column = axes[2].start; column < axes[2].end; ++column) {
    for (hal_index first = axes[3].start; first < axes[3].end; first += RUN) {
      const x_element* pixels[TAPS];
      UNROLLED (tap, TAPS) {
        const hal_index v = pixel_under(args, 0, row, tap / args->filter_size[1]);
        const hal_index u = pixel_under(args, 1, column, tap % args->filter_size[1]);
        const bool inside = is_inside(args, 0, v) & is_inside(args, 1, u);
        pixels[tap] = inside
                          ? args->x.data + image * stride[0] + v * stride[2] + u * stride[3] + first
                          : zeros;
      }
      const hal_index count = min(axes[3].end - first, RUN);
      HAL_INDEPENDENT for (hal_index k = 0; k < count; ++k) {
        real sum = 0;
        UNROLLED (tap, TAPS) {
          sum +=
              x_load(pixels[tap] + k) * args->packed.data[tap * args->packed.shape[3] + first + k];
        }
        hal_finish(args, (const hal_index[]){image, first + k, row, column}, sum);
      }
    }
  }
}

// The window is (image, channel, row, column).
HAL_FUNCTION void across_columns(const hal_arguments* args, const hal_axis* axes, hal_index image,
                                 hal_index channel) {
  const x_element* plane = args->x.data + image * args->x.stride[0] + channel * args->x.stride[1];
  for (hal_index row = axes[2].start; row < axes[2].end; ++row) {
    for (hal_index first = axes[3].start; first < axes[3].end; first += RUN) {
      const hal_index count = min(axes[3].end - first, RUN);
      real pixels[RUN] ALIGNED, sums[RUN] ALIGNED;
      fill_run(sums, 1, 0, count);
      for (int tap = 0; tap < TAPS; ++tap) {
        const real weight = args->packed.data[tap * args->packed.shape[3] + channel];
        gather_positions(args, pixels, 1, plane, tap / args->filter_size[1],
                         tap % args->filter_size[1], row, first, count);
        for (hal_index k = 0; k < count; ++k) sums[k] += pixels[k] * weight;
      }
      HAL_INDEPENDENT for (hal_index k = 0; k < count; ++k) {
        hal_finish(args, (const hal_index[]){image, channel, row, first + k}, sums[k]);
      }
    }
  }
}

HAL_KERNEL(depthwise) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_window window = HAL_WINDOW;
  HAL_FOR(0, image) HAL_FOR(1, line) {
    if (args.channels_last) {
      across_channels(&args, window.axes, image, line);
    } else {
      across_columns(&args, window.axes, image, line);
    }
  }
}
