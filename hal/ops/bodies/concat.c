hal_index at[HAL_RANK];
HAL_UNROLL for (int k = 0; k < HAL_RANK; ++k) at[k] = hal_point[k];

#define TRY(part)                      \
  if (at[axis] < part##_shape[axis]) { \
    out = part##_at(at);               \
    return;                            \
  }                                    \
  at[axis] -= part##_shape[axis];

EACH_PART
