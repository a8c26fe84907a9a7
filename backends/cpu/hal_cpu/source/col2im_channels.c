// col2im from patches that are rows with channels last, as a transposed convolution has them. A
// pixel adds up a run of channels from each patch that covers it. The window is
// (image, row, column, channel).

enum { RUN = 256 };  // Channels at a time.

// The filter position along an axis whose tap lies on a pixel, or -1.
HAL_FUNCTION hal_index covering(const hal_arguments* args, int axis, hal_index pixel,
                                hal_index tap) {
  const hal_index origin = pixel + args->pad[axis] - tap * args->dilation[axis];
  const hal_index position = origin / args->stride[axis];
  const bool exists = origin >= 0 && position * args->stride[axis] == origin;
  return exists && position < args->positions[axis] ? position : -1;
}

HAL_KERNEL(col2im_channels) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis channels = HAL_WINDOW.axes[3];
  HAL_FOR(0, image) HAL_FOR(1, row) HAL_FOR(2, column) {
    for (hal_index first = channels.start; first < channels.end; first += RUN) {
      const hal_index count = min(channels.end - first, RUN);
      real sums[RUN] ALIGNED;
      for (hal_index k = 0; k < count; k += LANES) *(vector*)(sums + k) = (vector){0};
      for (hal_index i = 0, v; i < args.filter_size[0]; ++i) {
        if ((v = covering(&args, 0, row, i)) < 0) continue;
        for (hal_index j = 0, u; j < args.filter_size[1]; ++j) {
          if ((u = covering(&args, 1, column, j)) < 0) continue;
          const hal_index entry = (i * args.filter_size[1] + j) * args.out.shape[1] + first;
          VECTORISED for (hal_index k = 0; k < count; ++k) sums[k] += cols_get(
              &args.cols, (const hal_index[]){image, v * args.positions[1] + u, entry + k});
        }
      }
      VECTORISED for (hal_index k = 0; k < count; ++k)
          hal_finish(&args, (const hal_index[]){image, first + k, row, column}, sums[k]);
    }
  }
}
