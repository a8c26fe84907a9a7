// A work-item transforms one channel of STRIP neighbouring 3x3 filters, along their columns and
// then their rows. `shares` is (side of a patch, 3), and `out` is (panel, plane, channel, filter in
// the panel). The loops are few and of fixed length, since a model's first answer waits for this.

#define EACH_LANE HAL_ROLLED for (int lane = 0; lane < STRIP; ++lane)

HAL_KERNEL(winograd_filters) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_index side = args.shares.shape[0];
  HAL_FOR(0, panel) HAL_FOR(1, channel) HAL_FOR_LAST(2, strip) {
    real taps[9][STRIP];
    EACH_LANE {
      // The last panel is filled up with the last filter, whose sums there are never stored.
      const hal_index filter = panel * args.out.shape[3] + strip * STRIP + lane;
      HAL_UNROLL for (int tap = 0; tap < 9; ++tap) {
        const hal_index at[] = {min(filter, args.w.shape[0] - 1), channel, tap / 3, tap % 3};
        taps[tap][lane] = w_get(&args.w, at);
      }
    }
    for (hal_index i = 0; i < side; ++i) {
      for (hal_index j = 0; j < side; ++j) {
        HAL_INDEPENDENT EACH_LANE {
          real line[3] = {0}, sum = 0;
          HAL_UNROLL for (int tap = 0; tap < 9; ++tap) {
            line[tap % 3] += args.shares.data[3 * i + tap / 3] * taps[tap][lane];
          }
          HAL_UNROLL for (int k = 0; k < 3; ++k) sum += args.shares.data[3 * j + k] * line[k];
          const hal_index point[] = {panel, i * side + j, channel, strip * STRIP + lane};
          out_set(&args.out, point, sum);
        }
      }
    }
  }
}
