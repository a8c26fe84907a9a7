// A scan with the user's own functions, which keeps the order of its operands. A task walks one
// part of a line. If lines have several parts, one launch first finds each part's total, and
// another turns those into what precedes each part.

enum { TOTALS, CARRIES, RESULTS };

HAL_TASK_KERNEL(hal_portable) {
  const hal_arguments args = HAL_ARGUMENTS, *const hal_args = &args;
  const hal_index parts = HAL_NAMED(part__count), length = HAL_NAMED(part__length);
  HAL_EACH_TASK(task) {
    hal_partial total = hal_identity(hal_args);
    hal_index point[HAL_RANK];
    hal_locate(point, HAL_NAMED(space__), ~HAL_AXES, task / parts);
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
      for (hal_index k = first; k < end; ++k) {
        HAL_NEXT_ACTOR;
        point[HAL_LANE_AXIS] = k;
        total = hal_combine(hal_args, total, hal_map(hal_args, point));
        hal_complete(hal_args, point, total);
      }
    }
  }
}
