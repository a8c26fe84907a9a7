// The first pass of Winograd's convolution, after winograd.h. A work-item transforms one channel of
// one tile's patch. `out` is (plane, image, row of tiles, column of tiles, channel).

HAL_KERNEL(winograd_patches) {
  const hal_arguments args = HAL_ARGUMENTS;
  HAL_FOR(0, image) HAL_FOR(1, row) HAL_FOR(2, column) HAL_FOR_LAST(3, channel) {
    real d[PLANES];
    HAL_UNROLL for (int i = 0; i < PATCH; ++i) {
      HAL_UNROLL for (int j = 0; j < PATCH; ++j) {
        const hal_index v = row * SQUARE + i - args.pad[0], u = column * SQUARE + j - args.pad[1];
        const bool inside = (v >= 0) & (v < args.x.shape[2]) & (u >= 0) & (u < args.x.shape[3]);
        const hal_index under[] = {image, channel, inside ? v : 0, inside ? u : 0};
        const real pixel = x_get(&args.x, under);
        d[i * PATCH + j] = inside ? pixel : 0;
      }
      transform_input(d + i * PATCH, 1);
    }
    HAL_UNROLL for (int j = 0; j < PATCH; ++j) {
      transform_input(d + j, PATCH);
      HAL_UNROLL for (int i = 0; i < PATCH; ++i) {
        const hal_index point[] = {i * PATCH + j, image, row, column, channel};
        out_set(&args.out, point, d[i * PATCH + j]);
      }
    }
  }
}
