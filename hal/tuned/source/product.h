// Matmul and convolution as one stack of products, A times packed panels of B. A work-group
// computes one tile: TILE_ROWS rows of A by one panel of PANEL columns.
//
// The window is (the output's axes..., matrices, panels, tiles of rows, work-items). The output's
// axes take one step each, and only give bounds. A's depth is `taps` runs of `channels` elements.
//
// matmul.h or conv2d.h follows this, and defines:
//   begin(&job, args, window)                 describes this group's tile
//   locate(&origin, args, window, job, row)   finds a row of A, and of the result
//   reach(args, origin, tap, &offset)         whether a run is in A, and not all zeros; either way
//                                             `offset` is that of a run that may be read
//   factor_load(args, offset)                 an element of A
//   finish(args, job, origin, column, sum)    stores a point
// None returns a structure, since Oclgrind cannot simulate what that compiles to.

enum { MATRICES = out_rank, PANELS, ROW_TILES };

typedef struct {
  hal_index matrix, panel, first_row;
  hal_index rows, columns;  // Of the window, and of the matrix.
  hal_index taps, channels, channel_stride;
  HAL_GLOBAL const packed_element*
      b;  // The panel, which the core packs as [taps][channels][PANEL].
} job;

HAL_FUNCTION hal_index extent(const hal_window* window, int axis) {
  return (hal_index)(window->axes[axis].end - window->axes[axis].start);
}

// Splits the fastest digit off `number`, as a position along an axis of the window.
HAL_FUNCTION hal_index take_position(const hal_window* window, int axis, hal_index* number) {
  const hal_index digit = *number % extent(window, axis);
  *number /= extent(window, axis);
  return (hal_index)window->axes[axis].start + digit;
}

// Neighbouring groups share a panel of B, which then stays in cache.
HAL_FUNCTION void find_own_tile(job* tile, const hal_window* window) {
  hal_index group = (hal_index)HAL_GROUP_ID;
  tile->first_row = take_position(window, ROW_TILES, &group) * TILE_ROWS;
  tile->panel = take_position(window, PANELS, &group);
  tile->matrix = take_position(window, MATRICES, &group);
}
