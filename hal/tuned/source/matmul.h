// The operand of product.h for matmul: `a` is (stack..., rows, depth), and its depth is one run.

#define factor_load(args, offset) a_load((args)->a.data + (offset))

enum { ROWS = out_rank - 2, COLUMNS = out_rank - 1 };

typedef struct {
  hal_index point[out_rank];  // At column 0.
  hal_index offset;
} row_origin;

HAL_FUNCTION void locate(row_origin* origin, const hal_arguments* args, const hal_window* window,
                         const job* tile, hal_index row) {
  hal_index matrix = tile->matrix;
  HAL_UNROLL for (int axis = ROWS - 1; axis >= 0; --axis) origin->point[axis] =
      take_position(window, axis, &matrix);
  origin->point[ROWS] = (hal_index)window->axes[ROWS].start + row;
  origin->point[COLUMNS] = 0;
  origin->offset = a_offset(&args->a, origin->point);
}

HAL_FUNCTION void begin(job* tile, const hal_arguments* args, const hal_window* window) {
  find_own_tile(tile, window);
  tile->rows = extent(window, ROWS);
  tile->columns = args->out.shape[COLUMNS];
  tile->taps = 1;
  tile->channels = args->a.shape[COLUMNS];
  tile->channel_stride = args->a.stride[COLUMNS];
  tile->b = args->packed.data + tile->panel * args->packed.stride[ROWS];
  row_origin corner;
  locate(&corner, args, window, tile, 0);
  HAL_UNROLL for (int axis = 0; axis < ROWS; ++axis) tile->b +=
      corner.point[axis] * args->packed.stride[axis];
}

HAL_FUNCTION bool reach(const hal_arguments* args, row_origin origin, hal_index tap,
                        hal_index* offset) {
  *offset = origin.offset;
  return true;
}

HAL_FUNCTION void finish(const hal_arguments* args, const job* tile, row_origin origin,
                         hal_index column, real sum) {
  origin.point[COLUMNS] = column;
  hal_finish(args, origin.point, sum);
}
