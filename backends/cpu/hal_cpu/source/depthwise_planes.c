// Convolution with one filter for each channel, vectorised along the rows. It serves images whose
// channels are not adjacent, or too few to fill a vector, and very large filters. `packed` is
// (1, kh, kw, 1, channels).

enum { RUN = 512 };  // Columns at a time.

HAL_KERNEL(depthwise_planes) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis columns = HAL_WINDOW.axes[3];
  HAL_FOR(0, image) HAL_FOR(1, channel) HAL_FOR(2, row) {
    const x_element* plane = args.x.data + image * args.x.stride[0] + channel * args.x.stride[1];
    for (hal_index first = columns.start; first < columns.end; first += RUN) {
      const hal_index count = min(columns.end - first, RUN);
      real pixels[RUN] ALIGNED, sums[RUN] ALIGNED;
      fill_run(sums, 1, 0, count);
      const real* weight = args.packed.data + channel;
      for (hal_index i = 0; i < args.filter_size[0]; ++i) {
        for (hal_index j = 0; j < args.filter_size[1]; ++j, weight += args.packed.shape[4]) {
          gather_positions(&args, pixels, 1, plane, i, j, row, first, count);
          VECTORISED for (hal_index k = 0; k < count; ++k) sums[k] += pixels[k] * *weight;
        }
      }
      VECTORISED for (hal_index k = 0; k < count; ++k) {
        hal_finish(&args, (const hal_index[]){image, channel, row, first + k}, sums[k]);
      }
    }
  }
}
