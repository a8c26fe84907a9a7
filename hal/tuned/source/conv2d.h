// The operand of product.h for convolution. A matrix is a group of channels, a row of A is an
// output pixel's patch, and a run is the channels under one tap. A is never stored.

#define factor_load(args, offset) x_load((args)->x.data + (offset))

typedef struct {
  hal_index image, row, column;
  hal_index offset;  // Of the group's first channel in the image.
} row_origin;

HAL_FUNCTION void locate(row_origin* origin, const hal_arguments* args, const hal_window* window,
                         const job* tile, hal_index pixel) {
  origin->column = take_position(window, 3, &pixel);
  origin->row = take_position(window, 2, &pixel);
  origin->image = (hal_index)window->axes[0].start + pixel;
  origin->offset =
      origin->image * args->x.stride[0] + tile->matrix * tile->channels * args->x.stride[1];
}

HAL_FUNCTION void begin(job* tile, const hal_arguments* args, const hal_window* window) {
  find_own_tile(tile, window);
  tile->rows = extent(window, 0) * extent(window, 2) * extent(window, 3);
  tile->columns = args->out.shape[1] / args->packed.shape[0];
  tile->taps = args->filter_size[0] * args->filter_size[1];
  tile->channels = args->packed.shape[4];
  tile->channel_stride = args->x.stride[1];
  tile->b = args->packed.data + tile->matrix * args->packed.stride[0] +
            tile->panel * tile->taps * tile->channels * PANEL;
}

HAL_FUNCTION bool reach(const hal_arguments* args, row_origin origin, hal_index tap,
                        hal_index* offset) {
  const int i = (int)tap / (int)args->filter_size[1], j = (int)tap % (int)args->filter_size[1];
  const hal_index v = origin.row * args->stride[0] + i * args->dilation[0] - args->pad[0];
  const hal_index u = origin.column * args->stride[1] + j * args->dilation[1] - args->pad[1];
  const bool inside = (v >= 0) & (v < args->x.shape[2]) & (u >= 0) & (u < args->x.shape[3]);
  *offset = origin.offset + (inside ? v * args->x.stride[2] + u * args->x.stride[3] : 0);
  return inside;
}

HAL_FUNCTION void finish(const hal_arguments* args, const job* tile, row_origin origin,
                         hal_index column, real sum) {
  const hal_index point[] = {origin.image, tile->matrix * tile->columns + column, origin.row,
                             origin.column};
  hal_finish(args, point, sum);
}
