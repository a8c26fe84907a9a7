hal_index at[HAL_AT_LEAST_ONE(HAL_RANK)];
bool inside = true;
HAL_UNROLL for (int axis = 0; axis < HAL_RANK; ++axis) {
  at[axis] = hal_point[axis] - before[axis];
  inside &= (at[axis] >= 0) & (at[axis] < x_shape[axis]);
}
const x_value outside = value();  // Read in a branch, it would keep the loop from vectorising.
out = inside ? x_at(at) : outside;
