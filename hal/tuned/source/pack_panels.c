const int last = source_rank - 1;
hal_index at[source_rank];
for (int axis = 0; axis < last; ++axis) at[axis] = hal_point[axis + (axis >= outer)];
at[last] = hal_point[outer] * out_shape[source_rank] + hal_point[source_rank];
out = at[last] < source_shape[last] ? source_at(at) : 0;
