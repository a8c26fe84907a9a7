// reshape_weights on a GPU. The window is (filter, entry, work-item), and a group moves one tile
// through local memory: it reads along the entries, and writes along the output's last axis.

HAL_FUNCTION out_element entry_of(const hal_arguments* args, hal_index filter, hal_index entry) {
  const hal_index *shape = args->w.shape, line = entry / shape[3];
#if HAS_BIAS
  if (line == shape[1] * shape[2]) return args->bias.data[filter * args->bias.stride[0]];
#endif
  const hal_index at[] = {filter, line / shape[2], line % shape[2], entry % shape[3]};
  return args->w.data[w_offset(&args->w, at)];
}

HAL_GROUP_KERNEL(reshape_weights) {
  HAL_LOCAL out_element tile[TILE][TILE + 1];  // The spare column spreads a column over the banks.
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_index top = hal_position(&HAL_WINDOW, 0), left = hal_position(&HAL_WINDOW, 1);
  const hal_index filters = HAL_WINDOW.axes[0].end - top, entries = HAL_WINDOW.axes[1].end - left;

  for (int cell = HAL_LOCAL_ID; cell < TILE * TILE; cell += HAL_GROUP_SIZE) {
    const int i = cell / TILE, j = cell % TILE;
    if (i < filters && j < entries) tile[i][j] = entry_of(&args, top + i, left + j);
  }
  HAL_BARRIER();
  for (int cell = HAL_LOCAL_ID; cell < TILE * TILE; cell += HAL_GROUP_SIZE) {
    const int i = args.transposed ? cell % TILE : cell / TILE,
              j = args.transposed ? cell / TILE : cell % TILE;
    const hal_index offset = (top + i) * args.out.stride[args.transposed] +
                             (left + j) * args.out.stride[!args.transposed];
    if (i < filters && j < entries) args.out.data[offset] = tile[i][j];
  }
}
