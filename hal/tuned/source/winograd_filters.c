// A work-item transforms one channel of one 3x3 filter, along its columns and then its rows.
// `shares` is (PATCH, 3), and `out` is (panel, plane, channel, filter in the panel).

HAL_KERNEL(winograd_filters) {
  const hal_arguments args = HAL_ARGUMENTS;
  HAL_FOR(0, panel) HAL_FOR(1, channel) HAL_FOR_LAST(2, lane) {
    // The last panel is filled up with the last filter, whose sums there are never stored.
    const hal_index filter = min(panel * args.out.shape[3] + lane, args.w.shape[0] - 1);
    real line[PATCH][3] = {{0}};
    HAL_UNROLL for (int tap = 0; tap < 9; ++tap) {
      const hal_index at[] = {filter, channel, tap / 3, tap % 3};
      const real weight = w_get(&args.w, at);
      HAL_UNROLL for (int i = 0; i < PATCH; ++i) line[i][tap % 3] +=
          args.shares.data[3 * i + tap / 3] * weight;
    }
    HAL_UNROLL for (int i = 0; i < PATCH; ++i) {
      HAL_UNROLL for (int j = 0; j < PATCH; ++j) {
        real sum = 0;
        HAL_UNROLL for (int k = 0; k < 3; ++k) sum += args.shares.data[3 * j + k] * line[i][k];
        const hal_index point[] = {panel, i * PATCH + j, channel, lane};
        out_set(&args.out, point, sum);
      }
    }
  }
}
