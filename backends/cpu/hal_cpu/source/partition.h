// How a task's window is cut into parts for the threads.

enum {
  PARTS_PER_THREAD = 4,   // A thread that falls behind leaves parts for the others to take.
  LARGEST_PART = 1 << 20  // In points. Nothing interrupts a part, so one must not take long.
};

typedef struct {
  const hal_task* task;
  int64_t wanted, count;
  int64_t together;  // How many run between two looks at the clock: all, unless they are long.
} partition;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Into how many pieces an axis is cut, when the slower ones have given `parts`.
static int64_t pieces_of(hal_range axis, int64_t parts, int64_t wanted) {
  return parts < wanted ? least((wanted + parts - 1) / parts, axis.size) : 1;
}

// The slowest axes are cut first, which keeps inner loops long.
static partition partition_of(const hal_task* task, int threads) {
  int64_t points = 1, count = 1;
  for (int axis = 0; axis < task->rank; ++axis)
    points *= task->window[axis].end - task->window[axis].start;
  const int64_t fewest = (points + LARGEST_PART - 1) / LARGEST_PART;
  const int64_t usual = threads * PARTS_PER_THREAD;
  const int64_t wanted = threads > 1 && usual > fewest ? usual : fewest;
  for (int axis = 0; axis < task->rank; ++axis)
    count *= pieces_of(task->window[axis], count, wanted);
  return (partition){task, wanted, count, fewest > usual ? usual : count};
}

static void run_part(const partition* whole, int64_t number) {
  const hal_task* task = whole->task;
  hal_range part[task->rank];
  for (int64_t axis = 0, slower = 1; axis < task->rank; ++axis) {
    const hal_range all = part[axis] = task->window[axis];
    const int64_t pieces = pieces_of(all, slower, whole->wanted);
    if (pieces == 1) continue;
    slower *= pieces;
    const int64_t piece = number / (whole->count / slower) % pieces;
    const int64_t first = all.size * piece / pieces, end = all.size * (piece + 1) / pieces;
    part[axis] = (hal_range){all.start + first * all.step,
                             least(all.start + end * all.step, all.end), all.step, end - first};
  }
  task->entry(part, task->values, task->buffers);
}
