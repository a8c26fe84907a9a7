// The operand of product.h for convolution. A matrix is a group of channels, a row of A is an
// output pixel's patch, and a run is the channels under one tap. A is never stored.

typedef x_element factor_element;
#define factor_data(args) (args)->x.data
#define factor_load(args, offset) x_load(factor_data(args) + (offset))

#define TAP_ROW(tap) (int)((unsigned)(tap) / (unsigned)args->filter_size[1])
#define TAP_COLUMN(tap) (int)((unsigned)(tap) % (unsigned)args->filter_size[1])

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
  tile->panel_stride = args->packed.stride[1];
  tile->b = args->packed.data + tile->matrix * args->packed.stride[0] +
            tile->panel * (PANEL / PACKED_WIDTH) * tile->panel_stride;
}

HAL_FUNCTION bool reach(const hal_arguments* args, row_origin origin, hal_index tap,
                        hal_index* offset) {
  const int i = TAP_ROW(tap), j = TAP_COLUMN(tap);
  const hal_index v = origin.row * args->stride[0] - args->pad[0] + i * args->dilation[0];
  const hal_index u = origin.column * args->stride[1] - args->pad[1] + j * args->dilation[1];
  const bool inside = HAL_IS_BELOW(v, args->x.shape[2]) && HAL_IS_BELOW(u, args->x.shape[3]);
  *offset = origin.offset + (inside ? v * args->x.stride[2] + u * args->x.stride[3] : 0);
  return inside;
}

// Where in a panel of B the elements under a tap and a channel start.
HAL_FUNCTION hal_index depth_offset(const hal_arguments* args, hal_index tap, hal_index channel) {
  const hal_index* stride = args->packed.stride;
  return TAP_ROW(tap) * stride[2] + TAP_COLUMN(tap) * stride[3] + channel * stride[4];
}

HAL_FUNCTION void find_point(hal_index* point, const job* tile, row_origin origin,
                             hal_index column) {
  point[0] = origin.image;
  point[1] = tile->matrix * tile->columns + column;
  point[2] = origin.row;
  point[3] = origin.column;
}
