hal_index at[partial_rank];
HAL_UNROLL for (int axis = 0; axis < HAL_RANK; ++axis) at[axis + 1] = hal_point[axis];
real sum = 0;
for (at[0] = 0; at[0] < partial_shape[0]; ++at[0]) sum += partial_at(at);
out = sum;
