const hal_int64 index = indices_at(hal_point + axis);
if (index < -x_shape[axis] || index >= x_shape[axis]) return;

hal_index at[x_rank];
HAL_UNROLL for (int k = 0; k < x_rank; ++k) {
  if (k != axis) at[k] = hal_point[k < axis ? k : k + indices_rank - 1];
}
at[axis] = index < 0 ? index + x_shape[axis] : index;
out = x_at(at);
