// Kernels whose window is a list of tasks, and whose loops are shared among a group's work-items.
// A processor gives a task to one thread, for which such a loop is one to vectorise.

#define HAL_NAMED(name) (hal_args->hal_named_##name)

#if defined(HAL_GROUP_SIZE)
#define HAL_TASK_KERNEL HAL_GROUP_KERNEL
#define HAL_EACH_TASK(task) const hal_index task = HAL_GROUP_ID, hal_item = HAL_LOCAL_ID;
#define HAL_SHARED HAL_LOCAL
#define HAL_SYNCHRONIZE() HAL_BARRIER()
#define HAL_EACH(k, count) for (hal_index k = hal_item; k < (count); k += HAL_GROUP_SIZE)
#define HAL_EACH_PAIR(i, rows, j, columns)                                     \
  for (hal_index hal_k = hal_item, hal_n = max(columns, 0), i, j;              \
       hal_k < (rows) * hal_n && (i = hal_k / hal_n, j = hal_k % hal_n, true); \
       hal_k += HAL_GROUP_SIZE)
#else
#define HAL_TASK_KERNEL HAL_KERNEL
#define HAL_SHARED
#define HAL_EACH_PAIR(i, rows, j, columns) \
  for (hal_index i = 0; i < (rows); ++i) HAL_EACH(j, columns)
#if defined(HAL_SERIAL)
#define HAL_EACH_TASK(task) \
  HAL_FOR(0, hal_once)      \
  for (hal_index task = 0; HAL_NEXT_PHASE, task < HAL_NAMED(task__count); ++task)
#define HAL_SYNCHRONIZE() HAL_NEXT_PHASE
#define HAL_EACH(k, count) for (hal_index k = 0; HAL_NEXT_ACTOR, k < (count); ++k)
#else
#define HAL_EACH_TASK(task) HAL_FOR(0, task)
#define HAL_SYNCHRONIZE() (void)0
#define HAL_EACH(k, count) HAL_VECTORISED for (hal_index k = 0, hal_n = (count); k < hal_n; ++k)
#endif
#endif

#ifndef HAL_NEXT_ACTOR
#define HAL_NEXT_ACTOR (void)0
#endif
#ifdef HAL_HAS_ATOMICS
#define HAL_VECTORISED
#else
#define HAL_VECTORISED HAL_INDEPENDENT HAL_ROLLED
#endif

#define HAL_HAS_AXIS(axes, axis) ((axes) >> (axis) & 1)

// Sets the coordinates along some axes, given as bits, to those of their `number`-th point.
HAL_FUNCTION void hal_locate(hal_index* at, const hal_index* shape, hal_uint64 axes,
                             hal_index number) {
  HAL_UNROLL for (int axis = HAL_RANK - 1; axis >= 0; --axis) {
    if (!HAL_HAS_AXIS(axes, axis)) continue;
    const bool is_first = !(axes & (((hal_uint64)1 << axis) - 1));
    at[axis] = is_first ? number : number % shape[axis];
    if (!is_first) number /= shape[axis];
  }
}

// Moves them to the next point, without a division.
HAL_FUNCTION void hal_advance(hal_index* at, const hal_index* shape, hal_uint64 axes) {
  bool carries = true;
  HAL_UNROLL for (int axis = HAL_RANK - 1; axis >= 0; --axis) {
    if (!HAL_HAS_AXIS(axes, axis) || !carries) continue;
    carries = ++at[axis] == shape[axis];
    if (carries) at[axis] = 0;
  }
}
