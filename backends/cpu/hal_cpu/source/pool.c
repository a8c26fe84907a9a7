// A task's parts are dealt to the threads in runs, so that a thread meets the same rows of an image
// in layer after layer and finds them in its cache. One that runs out takes from the others. No
// thread is waited for unless it holds a part, so a sleeping or missing worker only costs speed.

enum {
  MAX_THREADS = 1024,
  IDLE_NANOSECONDS = 1000000,   // A worker spins this long for the next task, and then sleeps.
  QUICK_NANOSECONDS = 3000,     // Sharing a task costs about half of this.
  PART_BITS = 40,               // Of hal_run's progress. The others are the task's number.
  TURN_NANOSECONDS = 100000000  // After this long, hal_run starts no further parts.
};

// A thread's run: the parts from end - left up to end. Each has a cache line to itself.
typedef struct {
  _Alignas(128) atomic_llong left;
  int64_t end;
} share;

static share shares[MAX_THREADS];
static const partition* current;
static _Alignas(128) atomic_llong unfinished;
static _Alignas(128) atomic_uint generation;  // Counts the tasks dealt.
static atomic_int workers, sleepers;
static atomic_int sharing;    // How many threads take part in the task, with its caller.
static atomic_bool is_owned;  // One caller at a time has the workers.

void* hal_thread_scratch(void) {
  static _Thread_local _Alignas(64) char scratch[SCRATCH_BYTES];
  return scratch;
}

static void spin(unsigned turn) {
  if (turn % 256 == 255) yield_core();  // The thread that we wait for may need this core.
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static void take_parts(int self) {
  const int threads = sharing;
  for (int distance = 0; distance < threads && self < threads; ++distance) {
    share* from = &shares[(self + distance) % threads];
    // Only after a claim succeeds are `current` and `end` known to stay until the part is done.
    for (int64_t left; from->left > 0 && (left = from->left--) > 0; --unfinished) {
      run_part(current, from->end - left);
    }
  }
}

static void await_task(unsigned seen) {
  const int64_t deadline = nanoseconds() + IDLE_NANOSECONDS;
  for (unsigned turn = 0; turn % 64 || nanoseconds() < deadline; ++turn) {
    if (generation != seen) return;
    spin(turn);
  }
  lock();
  ++sleepers;
  while (generation == seen) await_waking();
  --sleepers;
  unlock();
}

static void work(int self) {
  for (;;) {
    const unsigned seen = generation;
    take_parts(self);
    await_task(seen);
  }
}

static void run_shared(const partition* parts, int64_t first, int64_t count, int wanted) {
  while (workers < wanted - 1 && start_worker(workers + 1)) ++workers;
  const int threads = least(workers + 1, wanted);
  sharing = threads;
  current = parts;
  unfinished = count;
  for (int thread = 0; thread < threads; ++thread) {
    shares[thread].end = first + count * (thread + 1) / threads;
    shares[thread].left = shares[thread].end - (first + count * thread / threads);
  }
  ++generation;
  if (sleepers) {
    lock();
    wake_all();
    unlock();
  }
  take_parts(0);
  for (unsigned turn = 0; unfinished; ++turn) spin(turn);
}

int64_t hal_run(hal_recording* recording, const char* table, int64_t from) {
  int64_t number = from >> PART_BITS, first = from & ((1ll << PART_BITS) - 1), now = nanoseconds();
  const int64_t deadline = now + TURN_NANOSECONDS;
  while (number < recording->count) {
    if (now > deadline) return number << PART_BITS | first;
    hal_task* task = recording->tasks + number;
    const int64_t points = points_of(task, table), before = now;
    const bool is_quick =
        !first && points <= __atomic_load_n(&task->quick_points, __ATOMIC_RELAXED);
    const int threads = is_quick ? 1 : recording->threads;
    const partition parts = partition_of(task, table, points, threads);
    const int64_t taken = least(parts.together, parts.count - first);
    if (taken > 1 && threads > 1 && !atomic_exchange(&is_owned, true)) {
      run_shared(&parts, first, taken, threads);
      is_owned = false;
    } else {
      for (int64_t part = first; part < first + taken; ++part) run_part(&parts, part);
    }
    now = nanoseconds();
    const bool was_quick = now - before < QUICK_NANOSECONDS && points <= LARGEST_PART;
    __atomic_store_n(&task->quick_points, was_quick ? points : 0, __ATOMIC_RELAXED);
    first += taken;
    if (first == parts.count) ++number, first = 0;
  }
  return 0;
}

// A forked child has the parent's state but none of its threads. It starts its own when needed.
static void forget_workers(void) {
  for (int thread = 0; thread <= workers; ++thread) shares[thread].left = 0;
  workers = sleepers = 0;
  is_owned = false;
  renew_lock();
}

__attribute__((constructor)) static void watch_for_fork(void) { on_fork(forget_workers); }
