// A scan with the user's own functions, which keeps the order of its operands. A task walks one
// part of a line. If lines have several parts, one launch first finds each part's total, and
// another turns those into what precedes each part. A task takes HAL_WIDTH lines that are
// neighbours along the last axis, if that is more than 1. They then have one part.

enum { TOTALS, CARRIES, RESULTS, LAST = HAL_RANK - 1 };

HAL_TASK_KERNEL(hal_portable) {
  const hal_arguments args = HAL_ARGUMENTS, *const hal_args = &args;
  const hal_index parts = HAL_NAMED(part__count), length = HAL_NAMED(part__length);
  HAL_EACH_TASK(task) {
    hal_partial total = hal_identity(hal_args);
    hal_index point[HAL_RANK] = {0};
    hal_locate(point, HAL_NAMED(counts__), ~HAL_AXES, task / parts);
    const hal_index first = task % parts * length;
    const hal_index end = min(first + length, HAL_NAMED(space__)[HAL_LANE_AXIS]);
    if (HAL_NAMED(stage__) == TOTALS) {
      for (hal_index k = first; k < end; ++k) {
        point[HAL_LANE_AXIS] = k;
        total = hal_combine(hal_args, total, hal_map(hal_args, point));
      }
      hal_store_partial(hal_args, task, total);
    } else if (HAL_NAMED(stage__) == CARRIES) {
      for (hal_index part = task * parts; part < (task + 1) * parts; ++part) {
        const hal_partial own = hal_load_partial(hal_args, part);
        hal_store_partial(hal_args, part, total);
        total = hal_combine(hal_args, total, own);
      }
    } else {
      if (parts > 1) total = hal_load_partial(hal_args, task);
      const hal_index line = point[LAST] * HAL_WIDTH;
      const hal_index lines = HAL_WIDTH > 1 ? min(HAL_WIDTH, HAL_NAMED(space__)[LAST] - line) : 1;
      hal_partial totals[HAL_WIDTH];
      HAL_EACH(lane, lines) totals[lane] = total;
      for (hal_index k = first; k < end; ++k) HAL_EACH(lane, lines) {
          hal_index at[HAL_RANK];
          HAL_UNROLL for (int axis = 0; axis < HAL_RANK; ++axis) {
            at[axis] = axis == HAL_LANE_AXIS ? k : axis == LAST ? line + lane : point[axis];
          }
          totals[lane] = hal_combine(hal_args, totals[lane], hal_map(hal_args, at));
          hal_complete(hal_args, at, totals[lane]);
        }
    }
  }
}
