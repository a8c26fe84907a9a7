// How a task's window is cut into parts, which may run in any order and at the same time.

enum {
  PARTS_PER_THREAD = 4,   // A thread that falls behind leaves parts for the others to take.
  LARGEST_PART = 1 << 20  // In points. Nothing interrupts a part, so one must not take long.
};

typedef struct {
  int64_t start, end, step, size;
} range;

typedef struct {
  const hal_task* task;
  const range* window;
  const char* table;
  int64_t rank, wanted, count;
  int64_t together;  // How many run between two looks at the clock: all, unless they are long.
} partition;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

// Into how many pieces an axis is cut, when the slower ones have given `parts`.
static int64_t pieces_of(range axis, int64_t parts, int64_t wanted) {
  return parts < wanted ? least((wanted + parts - 1) / parts, axis.size) : 1;
}

static int64_t points_of(const hal_task* task, const char* table) {
  int64_t points = 1;
  for (int64_t at = task->window; at < task->window_end; at += sizeof(range)) {
    points *= ((const range*)(table + at))->end - ((const range*)(table + at))->start;
  }
  return points;
}

// The slowest axes are cut first, which keeps inner loops long.
static partition partition_of(const hal_task* task, const char* table, int64_t points,
                              int threads) {
  const range* window = (const range*)(table + task->window);
  const int64_t rank = (task->window_end - task->window) / sizeof(range);
  int64_t count = 1;
  const int64_t fewest = (points + LARGEST_PART - 1) / LARGEST_PART;
  const int64_t usual = threads * PARTS_PER_THREAD;
  const int64_t wanted = threads > 1 && usual > fewest ? usual : fewest;
  for (int axis = 0; axis < rank; ++axis) count *= pieces_of(window[axis], count, wanted);
  return (partition){task, window, table, rank, wanted, count, fewest > usual ? usual : count};
}

static void run_part(const partition* whole, int64_t number) {
  range part[whole->rank];
  for (int64_t axis = 0, slower = 1; axis < whole->rank; ++axis) {
    const range all = part[axis] = whole->window[axis];
    const int64_t pieces = pieces_of(all, slower, whole->wanted);
    if (pieces == 1) continue;
    slower *= pieces;
    const int64_t piece = number / (whole->count / slower) % pieces;
    const int64_t first = all.size * piece / pieces, end = all.size * (piece + 1) / pieces;
    part[axis] = (range){all.start + first * all.step, least(all.start + end * all.step, all.end),
                         all.step, end - first};
  }
  const hal_task* task = whole->task;
  task->entry(part, whole->table + task->values, (void* const*)(whole->table + task->buffers));
}
