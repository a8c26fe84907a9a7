// What a kernel with reductions along rows is made of. WIDTH lanes run side by side, each with a
// partial result of its own, and the lanes' results are combined as a tree. So the order of a sum
// follows from the row's length alone. One of three macros says what the lanes are:
//
//   ALONG   a vectorised loop over neighbouring elements of one row
//   ACROSS  a vectorised loop over neighbouring rows, so that nothing is left to combine
//   GROUP   the work-items of a group, which has one row
//
// `base + lane` is the position along the lanes' axis.

#ifndef HAL_ROLLED
#define HAL_ROLLED
#endif
#define EACH_OF(count) HAL_INDEPENDENT HAL_ROLLED for (hal_index lane = 0; lane < (count); ++lane)

#ifdef GROUP
#define PARTIAL(name) name
#define PARTIALS(type, name) type name
#define EACH_PARTIAL
#define EACH_LANE(extent) for (hal_index base = 0; base + lane < (extent); base += WIDTH)
#define IS_WRITER (lane == 0)
#define COMBINE_LANES(result, partial, shared, COMBINE)                           \
  shared[lane] = partial;                                                         \
  HAL_BARRIER();                                                                  \
  for (int apart = WIDTH / 2; apart; apart /= 2) {                                \
    if (lane < apart) shared[lane] = COMBINE(shared[lane], shared[lane + apart]); \
    HAL_BARRIER();                                                                \
  }                                                                               \
  result = shared[0];
#else
#define PARTIAL(name) name[lane]
#define PARTIALS(type, name) type name[WIDTH]
#define EACH_PARTIAL EACH_OF(WIDTH)
#define IS_WRITER 1
#endif

#ifdef ALONG
// Both loops have a constant length, so the partial results stay in registers. The last is masked.
#define EACH_LANE(extent) \
  for (hal_index base = 0; base + WIDTH <= (extent); base += WIDTH) EACH_OF(WIDTH)
#define EACH_LAST_LANE(extent)                                                    \
  for (hal_index left = (extent) % WIDTH, base = (extent) - left; left; left = 0) \
  EACH_OF(WIDTH) if ((int)lane < (int)left)
#define COMBINE_LANES(result, partial, shared, COMBINE)                          \
  HAL_UNROLL for (int halvings = 1; halvings <= LEVELS; ++halvings) {            \
    EACH_OF(WIDTH >> halvings)                                                   \
    partial[lane] = COMBINE(partial[lane], partial[lane + (WIDTH >> halvings)]); \
  }                                                                              \
  result = partial[0];
#endif

// A value of which each row has one.
#ifdef ACROSS
#define OF_ROW(name) name[lane]
#define FOR_ROWS(type, name) type name[WIDTH]
#define EACH_LANE(extent) EACH_OF(min((extent) - base, WIDTH))
#define EACH_ROW(extent) EACH_LANE(extent)
#define COMBINE_LANES(result, partial, shared, COMBINE) EACH_PARTIAL result[lane] = partial[lane];
#else
#define OF_ROW(name) name
#define FOR_ROWS(type, name) type name
#define EACH_ROW(extent)
#endif

// Kahan's sum: what one addition rounds away is carried into the next.
#define ADD_CARRYING(type, total, carry, value)                       \
  {                                                                   \
    const type addend = value + carry, before = total;                \
    total = before + addend;                                          \
    carry = total - total == 0 ? addend - (total - before) : (type)0; \
  }
