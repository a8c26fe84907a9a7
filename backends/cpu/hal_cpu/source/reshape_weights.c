// reshape_weights. `w` arrives as (filter, outer, middle, inner), in the order of a row's entries,
// and the window is (filter, entry). A few filters go together, so that a transposed output is
// written in runs as well.

enum { FILTERS_TOGETHER = 16 };

HAL_KERNEL(reshape_weights) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis filters = HAL_WINDOW.axes[0], entries = HAL_WINDOW.axes[1];
  const hal_index filter_step = args.out.stride[FILTER_AXIS],
                  entry_step = args.out.stride[1 - FILTER_AXIS];
  const hal_index *shape = args.w.shape, weights = shape[1] * shape[2] * shape[3];

  for (hal_index first = filters.start; first < filters.end; first += FILTERS_TOGETHER) {
    const hal_index count = min(filters.end - first, FILTERS_TOGETHER),
                    line = entries.start / shape[3];
    hal_index at[] = {first, line / shape[2], line % shape[2], entries.start % shape[3]};
    for (hal_index entry = entries.start; entry < min(entries.end, weights); ++entry) {
      const w_element* from = args.w.data + w_offset(&args.w, at);
      out_element* to = args.out.data + first * filter_step + entry * entry_step;
      HAL_ROLLED for (hal_index k = 0; k < count; ++k) to[k * filter_step] =
          from[k * args.w.stride[0]];
      if (++at[3] == shape[3]) at[3] = 0, ++at[2];
      if (at[2] == shape[2]) at[2] = 0, ++at[1];
    }
  }
#if HAS_BIAS
  if (entries.end > weights) {
    HAL_FOR(0, filter)
    args.out.data[filter * filter_step + weights * entry_step] =
        args.bias.data[filter * args.bias.stride[0]];
  }
#endif
}
