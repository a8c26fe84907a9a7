// A reduction with the user's own functions. WIDTH lanes lie side by side along HAL_LANE_AXIS, and
// each combines every WIDTH-th point. If that axis is reduced, the lanes then meet in a tree;
// otherwise each has a result of its own. A long reduction is cut into parts, whose results a
// second launch combines. So the order follows from the shape alone, whatever the device.

#define WIDTH HAL_WIDTH
#define RESULTS (HAL_HAS_AXIS(HAL_AXES, HAL_LANE_AXIS) ? 1 : WIDTH)

// An array for each member, which vectorises where an array of structures would not.
#define DECLARE_LANES(k, type) HAL_SHARED type lanes##k[WIDTH];
#define GET_MEMBER(k, type) lanes##k[from],
#define PUT_MEMBER(k, type) lanes##k[lane] = put.member##k;
#define GET(name, number)                              \
  hal_partial name;                                    \
  {                                                    \
    const hal_index from = number;                     \
    const hal_partial got = {HAL_MEMBERS(GET_MEMBER)}; \
    name = got;                                        \
  }
#define PUT(value)                 \
  {                                \
    const hal_partial put = value; \
    HAL_MEMBERS(PUT_MEMBER)        \
  }
#define COMBINE_WITH(later) {GET(earlier, lane) PUT(hal_combine(hal_args, earlier, later))}

#define DECLARE_POINT(at, lane)                                               \
  hal_index point[HAL_RANK];                                                  \
  HAL_UNROLL for (int axis = 0; axis < HAL_RANK; ++axis) {                    \
    point[axis] = axis == HAL_LANE_AXIS ? at[axis] * WIDTH + lane : at[axis]; \
  }
#define LANES_AT(at) min(WIDTH, HAL_NAMED(space__)[HAL_LANE_AXIS] - at[HAL_LANE_AXIS] * WIDTH)

HAL_TASK_KERNEL(hal_portable) {
  const hal_arguments args = HAL_ARGUMENTS, *const hal_args = &args;
  const hal_index parts = HAL_NAMED(part__count), length = HAL_NAMED(part__length);
  const bool is_second = HAL_NAMED(stage__);
  HAL_MEMBERS(DECLARE_LANES)
  HAL_EACH_TASK(task) {
    // Along the lanes' axis these count whole sets of lanes.
    hal_index result[HAL_RANK] = {0}, at[HAL_RANK];
    hal_locate(result, HAL_NAMED(counts__), ~HAL_AXES, is_second ? task : task / parts);
    HAL_EACH(lane, WIDTH) PUT(hal_identity(hal_args)) if (is_second) {
      for (hal_index base = 0; base < parts * RESULTS; base += WIDTH) {
        HAL_EACH(lane, min(WIDTH, parts * RESULTS - base))
        COMBINE_WITH(hal_load_partial(hal_args, task * parts * RESULTS + base + lane))
      }
    }
    else if (length) {
      const hal_index first = task % parts * length;
      HAL_UNROLL for (int axis = 0; axis < HAL_RANK; ++axis) at[axis] = result[axis];
      hal_locate(at, HAL_NAMED(counts__), HAL_AXES, first);
      for (hal_index left = min(length, HAL_NAMED(step__count) - first); left > 0; --left) {
        HAL_EACH(lane, LANES_AT(at)){DECLARE_POINT(at, lane) COMBINE_WITH(
            hal_map(hal_args, point))} hal_advance(at, HAL_NAMED(counts__), HAL_AXES);
      }
    }
    for (int apart = WIDTH / 2; apart >= RESULTS; apart /= 2) {
      HAL_SYNCHRONIZE();
      HAL_EACH(lane, apart) {
        GET(other, lane + apart)
        COMBINE_WITH(other)
      }
    }
    const bool is_last = is_second || parts == 1;
    HAL_EACH(lane, is_last && RESULTS > 1 ? LANES_AT(result) : RESULTS) {
      GET(total, lane)
      DECLARE_POINT(result, lane)
      if (is_last) {
        hal_complete(hal_args, point, total);
      } else {
        hal_store_partial(hal_args, task * RESULTS + lane, total);
      }
    }
  }
}
