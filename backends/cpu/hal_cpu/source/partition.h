// How a task's window is cut into parts, which may run in any order and at the same time.
//
// The steps of its slowest axes are counted through, and each thread gets an even run of them. A
// run's parts halve in size, as in guided self-scheduling: few are needed, and yet the last ones,
// which a quicker thread takes over, are small.

enum {
  PARTS_PER_RUN = 5,
  STEPS_PER_RUN = 1 << PARTS_PER_RUN,  // No further axis is cut once there are as many.
  LONGEST_RUN = 1
      << 20  // In points. Nothing interrupts a round of runs, so one must not take long.
};

typedef struct {
  int64_t start, end, step, size;
} range;

typedef struct {
  const hal_task* task;
  const range* window;
  const char* table;
  int64_t rank, axes, steps;  // So many of the axes are cut, and have so many steps together.
  int64_t rounds;             // In each, all threads have a run.
} partition;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Where piece `number` starts, of `pieces` that are even.
static int64_t boundary(int64_t count, int64_t number, int64_t pieces) {
  return count / pieces * number + least(count % pieces, number);
}

static int64_t points_of(const hal_task* task, const char* table) {
  int64_t points = 1;
  for (int64_t at = task->window; at < task->window_end; at += sizeof(range)) {
    points *= ((const range*)(table + at))->end - ((const range*)(table + at))->start;
  }
  return points;
}

static partition partition_of(const hal_task* task, const char* table, int64_t points,
                              int threads) {
  const range* window = (const range*)(table + task->window);
  const int64_t rank = (task->window_end - task->window) / sizeof(range);
  const int64_t rounds = (points - 1) / LONGEST_RUN / threads + 1;
  const int64_t wanted = threads > 1 ? rounds * threads * STEPS_PER_RUN : rounds;
  int64_t axes = 0, steps = 1;
  while (axes < rank && steps < wanted) steps *= window[axes++].size;
  return (partition){
      task, window, table, rank, axes, steps, least(rounds, (steps + threads - 1) / threads)};
}

// Steps [first, end), as the fewest windows.
static void run_steps(const partition* whole, int64_t first, int64_t end) {
  range part[whole->rank + 1];
  for (int64_t taken; first < end; first += taken) {
    taken = 1;
    for (int64_t axis = whole->rank - 1, inner = 1, slower = first; axis >= 0; --axis) {
      const range all = part[axis] = whole->window[axis];
      if (axis >= whole->axes || all.size == 1) continue;
      const int64_t at = slower % all.size;
      const int64_t count = taken < inner ? 1 : least(all.size - at, (end - first) / inner);
      const int64_t start = all.start + at * all.step;
      part[axis] = (range){start, least(start + count * all.step, all.end), all.step, count};
      taken *= count, inner *= all.size, slower /= all.size;
    }
    const hal_task* task = whole->task;
    task->entry(part, whole->table + task->values, (void* const*)(whole->table + task->buffers));
  }
}

// A run of so many steps has this many parts.
static int count_parts(int64_t steps) {
  int parts = 0;
  while (parts < PARTS_PER_RUN && steps >> parts) ++parts;
  return parts;
}

// The part of the run [first, end) that has `later` ones behind it.
static void run_part(const partition* whole, int64_t first, int64_t end, int later) {
  const int64_t steps = end - first, left = steps >> (count_parts(steps) - 1 - later);
  run_steps(whole, end - left, later ? end - left / 2 : end);
}
