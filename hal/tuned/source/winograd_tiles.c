// The last pass of Winograd's convolution, after winograd.h. A work-item turns one filter's
// `products`, which are (plane, image, row of tiles, column of tiles, filter), into a tile.

HAL_FUNCTION void sum_tile(real* m, const hal_arguments* args, hal_index image, hal_index row,
                           hal_index column, hal_index filter) {
  HAL_UNROLL for (int j = 0; j < PATCH; ++j) {
    HAL_UNROLL for (int i = 0; i < PATCH; ++i) {
      const hal_index at[] = {i * PATCH + j, image, row, column, filter};
      m[i * PATCH + j] = products_get(&args->products, at);
    }
    transform_output(m + j, PATCH);
  }
  HAL_UNROLL for (int i = 0; i < SQUARE; ++i) transform_output(m + i * PATCH, 1);
}

HAL_KERNEL(winograd_tiles) {
  const hal_arguments args = HAL_ARGUMENTS;
  HAL_FOR(0, image) HAL_FOR(1, row) HAL_FOR(2, column) {
    const hal_index top = row * SQUARE, left = column * SQUARE;
    const int height = (int)min(args.out.shape[2] - top, SQUARE);
    const int width = (int)min(args.out.shape[3] - left, SQUARE);
    int is_spoilt = 0;
    HAL_FOR_LAST(3, filter) {
      real m[PLANES];
      sum_tile(m, &args, image, row, column, filter);
      HAL_UNROLL for (int i = 0; i < SQUARE; ++i) {
        HAL_UNROLL for (int j = 0; j < SQUARE; ++j) {
          const hal_index point[] = {image, filter, top + i, left + j};
          is_spoilt |= !(fabs(m[i * PATCH + j]) < INFINITY);
          if ((i < height) & (j < width)) hal_finish(&args, point, m[i * PATCH + j]);
        }
      }
    }
    if (!is_spoilt) continue;
    // Apart from the loop above, which then has nothing in the way of vectorising.
    HAL_FOR_LAST(3, filter) {
      real m[PLANES];
      sum_tile(m, &args, image, row, column, filter);
      for (int k = 0; k < height * width; ++k) {
        const hal_index point[] = {image, filter, top + k / width, left + k % width};
        if (!(fabs(m[k / width * PATCH + k % width]) < INFINITY))
          hal_finish(&args, point, sum_directly(&args, point));
      }
    }
  }
}
