// The point is (batch..., row, column), less the row or the column if a or b is a vector.
const int batch_rank = HAL_RANK - (a_rank > 1) - (b_rank > 1);
const int a_sum_axis = a_rank - 1, b_sum_axis = b_rank > 1 ? b_rank - 2 : 0;
hal_index in_a[a_rank], in_b[b_rank];
for (int axis = 0; axis < a_rank - 1; ++axis) {
  in_a[axis] = a_shape[axis] == 1 ? 0 : hal_point[batch_rank + 2 - a_rank + axis];
}
for (int axis = 0; axis < b_rank - 2; ++axis) {
  in_b[axis] = b_shape[axis] == 1 ? 0 : hal_point[batch_rank + 2 - b_rank + axis];
}
in_b[b_rank - 1] = hal_point[HAL_AT_LEAST_ONE(HAL_RANK) - 1];

real sum = 0;
for (hal_index k = 0; k < a_shape[a_sum_axis]; ++k) {
  in_a[a_sum_axis] = in_b[b_sum_axis] = k;
  sum += (real)a_at(in_a) * b_at(in_b);
}
out = sum;
