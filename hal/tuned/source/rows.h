// What a kernel with reductions along rows is made of. WIDTH lanes run in parallel, each with a
// partial result of its own, and the lanes' results are combined as a tree. So the order of a sum
// follows from the row's length alone. One of three macros says what the lanes are:
//
//   ALONG   a vectorised loop over neighbouring elements of one row
//   ACROSS  a vectorised loop over neighbouring rows, so that nothing is left to combine
//   GROUP   the work-items of a group that share a row
//
// An iteration takes ROWS neighbouring rows. `first + ROW` is the position among those, and
// `base + lane` that within a row.

#define EACH_OF(count) HAL_INDEPENDENT HAL_ROLLED for (hal_index lane = 0; lane < (count); ++lane)

#ifdef GROUP
#define PARTIAL(name) name
#define PARTIALS(type, name) type name
#define EACH_PARTIAL
#define EACH_STEP(extent) for (hal_index base = 0; has_row && base + lane < (extent); base += WIDTH)
#define EACH_LANE(extent)
#define IS_WRITER (lane == 0)
#define COMBINE_LANES(result, partial, shared, COMBINE)                                          \
  shared[lane][row] = partial;                                                                   \
  HAL_BARRIER();                                                                                 \
  for (int apart = WIDTH / 2; apart; apart /= 2) {                                               \
    if (lane < apart) shared[lane][row] = COMBINE(shared[lane][row], shared[lane + apart][row]); \
    HAL_BARRIER();                                                                               \
  }                                                                                              \
  result = shared[0][row];
#else
#define PARTIAL(name) name[lane]
#define PARTIALS(type, name) type name[WIDTH]
#define IS_WRITER 1
#endif

#ifdef ALONG
#define EACH_PARTIAL EACH_OF(WIDTH)
#define EACH_STEP(extent) for (hal_index base = 0; base + WIDTH <= (extent); base += WIDTH)
#define EACH_LANE(extent) EACH_OF(WIDTH)
// The rest of a row is taken as its last WIDTH elements, of which some are `repeated`. Compilers
// would leave a shorter loop, or one with a mask, to scalar code.
#define EACH_LAST_STEP(extent)                                                                  \
  for (int count = min((extent), WIDTH), repeated = count - (extent) % WIDTH; repeated < count; \
       repeated = count)
#define EACH_LAST_LANE(extent) \
  HAL_INDEPENDENT HAL_ROLLED for (hal_index lane = 0, base = (extent) - count; lane < count; ++lane)
#define COMBINE_LANES(result, partial, shared, COMBINE)                          \
  HAL_UNROLL for (int halvings = 1; halvings <= LEVELS; ++halvings) {            \
    EACH_OF(WIDTH >> halvings)                                                   \
    partial[lane] = COMBINE(partial[lane], partial[lane + (WIDTH >> halvings)]); \
  }                                                                              \
  OF_ROW(result) = partial[0];
#endif

// Values of which each row has one. Rows that take turns in a pass hide each other's latency.
#define ROWS_LEFT(extent) min((extent) - first, ROWS)
#if defined(ACROSS)
#define ROW lane
#define FOR_ROWS(type, name) type name[WIDTH]
#define OF_ROW(name) name[ROW]
#define EACH_PARTIAL EACH_OF(ROWS)
#define EACH_ROW(extent) EACH_OF(ROWS_LEFT(extent))
#define EACH_ROW_IN_TURN(extent)
#define EACH_STEP(extent)
#define EACH_LANE(extent) EACH_ROW (extent)
#define COMBINE_LANES(result, partial, shared, COMBINE) EACH_PARTIAL result[lane] = partial[lane];
#elif defined(ALONG)
#define ROW row
#define FOR_ROWS(type, name) type name[ROWS]
#define OF_ROW(name) name[ROW]
#define EACH_ROW(extent) HAL_ROLLED for (hal_index row = 0; row < ROWS_LEFT(extent); ++row)
#define EACH_ROW_IN_TURN(extent) EACH_ROW (extent)
#else
#define ROW row
#define FOR_ROWS(type, name) type name
#define OF_ROW(name) name
#define EACH_ROW(extent) if (has_row)
#define EACH_ROW_IN_TURN(extent)
#endif

// A long sum is cut into runs, whose sums are added up by Kahan's method: what one addition rounds
// away is where the next run starts. So the error does not grow with the length.
#define END_RUN(type, total, run)                                                  \
  EACH_PARTIAL {                                                                   \
    const type before = PARTIAL(total), after = before + PARTIAL(run);             \
    PARTIAL(run) = after - after == 0 ? PARTIAL(run) - (after - before) : (type)0; \
    PARTIAL(total) = after;                                                        \
  }
