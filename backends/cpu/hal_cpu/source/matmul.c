// out = a @ b, for stacks of matrices. `a` is broadcast to the output's stack and read in place,
// unless it is float16. `packed` is (stack..., panels, depth, PANEL). The window is
// (stack..., columns, rows), so that threads share out B's panels before A's rows.

enum { ROWS = out_rank - 2, COLUMNS = out_rank - 1 };

struct job {
  const hal_arguments* args;
  hal_index corner[out_rank];  // The matrix in the stack, and the first row of the window.
};

HAL_FUNCTION operand fetch(const job* job, hal_index row, hal_index rows, hal_index start,
                           hal_index depth, real* scratch) {
  const a_tensor* a = &job->args->a;
  const hal_index row_stride = a->stride[ROWS], depth_stride = a->stride[COLUMNS];
  const a_element* first =
      a->data + a_offset(a, job->corner) + row * row_stride + start * depth_stride;
  if (sizeof(a_element) == sizeof(real))
    return (operand){(const real*)first, row_stride, depth_stride};
  for (hal_index i = 0; i < rows; ++i) {
    for (hal_index k = 0; k < depth; ++k) {
      scratch[i * depth + k] = a_load(first + i * row_stride + k * depth_stride);
    }
  }
  return (operand){scratch, depth, 1};
}

HAL_FUNCTION void finish(const job* job, hal_index row, hal_index rows, hal_index column,
                         hal_index columns, const real* sums) {
  for (hal_index i = 0; i < rows; ++i) {
    HAL_INDEPENDENT for (hal_index j = 0; j < columns; ++j) {
      hal_index point[out_rank];
      UNROLLED (axis, out_rank) point[axis] = job->corner[axis];
      point[ROWS] += row + i;
      point[COLUMNS] = column + j;
      hal_finish(job->args, point, sums[i * PANEL + j]);
    }
  }
}

HAL_KERNEL(matmul) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis columns = HAL_WINDOW.axes[ROWS], rows = HAL_WINDOW.axes[COLUMNS];
  hal_index matrices = 1;
  UNROLLED (axis, ROWS) matrices *= HAL_WINDOW.axes[axis].size;

  for (hal_index matrix = 0; matrix < matrices; ++matrix) {
    job job = {&args, {[ROWS] = rows.start}};
    const real* packed = args.packed.data;
    hal_index rest = matrix;
    UNROLLED (axis, ROWS) {
      job.corner[axis] = HAL_WINDOW.axes[axis].start + rest % HAL_WINDOW.axes[axis].size;
      rest /= HAL_WINDOW.axes[axis].size;
      packed += job.corner[axis] * args.packed.stride[axis];
    }
    multiply(&job, rows.end - rows.start, columns.start, columns.end, packed,
             args.a.shape[COLUMNS]);
  }
}
