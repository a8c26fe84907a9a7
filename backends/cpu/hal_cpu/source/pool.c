// A task's parts are dealt to the threads in runs, so that a thread meets the same rows of an image
// in layer after layer and finds them in its cache. One that runs out takes from the others. No
// thread is waited for unless it holds a part, so a sleeping or missing worker only costs speed.

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

enum {
  MAX_THREADS = 1024,
  STACK_BYTES = 4 << 20,        // Some systems give a thread only 128 KB.
  IDLE_NANOSECONDS = 1000000,   // A worker spins this long for the next task, and then sleeps.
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
static atomic_bool is_owned;  // One caller at a time has the workers.
static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake_up = PTHREAD_COND_INITIALIZER;

void* hal_thread_scratch(void) {
  static _Thread_local _Alignas(64) char scratch[SCRATCH_BYTES];
  return scratch;
}

static void spin(unsigned turn) {
  if (turn % 256 == 255) sched_yield();  // The thread that we wait for may need this core.
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

static void take_parts(int self) {
  const int threads = workers + 1;
  for (int distance = 0; distance < threads; ++distance) {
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
  pthread_mutex_lock(&sleep_lock);
  ++sleepers;
  while (generation == seen) pthread_cond_wait(&wake_up, &sleep_lock);
  --sleepers;
  pthread_mutex_unlock(&sleep_lock);
}

static void* work(void* self) {
  for (;;) {
    const unsigned seen = generation;
    take_parts((int)(intptr_t)self);
    await_task(seen);
  }
  return NULL;
}

static void start_workers(int count) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  sigset_t all, before;  // Workers inherit the mask, which leaves signals to Python's threads.
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; workers < count; ++workers) {
    if (pthread_create(&thread, &attributes, work, (void*)(intptr_t)(workers + 1))) break;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
}

static void run_shared(const partition* parts, int64_t first, int64_t count, int wanted) {
  if (workers < wanted - 1) start_workers(wanted - 1);
  const int threads = workers + 1;
  current = parts;
  unfinished = count;
  for (int thread = 0; thread < threads; ++thread) {
    shares[thread].end = first + count * (thread + 1) / threads;
    shares[thread].left = shares[thread].end - (first + count * thread / threads);
  }
  ++generation;
  if (sleepers) {
    pthread_mutex_lock(&sleep_lock);
    pthread_cond_broadcast(&wake_up);
    pthread_mutex_unlock(&sleep_lock);
  }
  take_parts(0);
  for (unsigned turn = 0; unfinished; ++turn) spin(turn);
}

hal_progress hal_run(const hal_task* tasks, int64_t count, const char* table, int threads,
                     hal_progress at) {
  const int64_t deadline = nanoseconds() + TURN_NANOSECONDS;
  while (at.task < count) {
    const partition parts = partition_of(tasks + at.task, table, threads);
    const int64_t taken = least(parts.together, parts.count - at.part);
    if (taken > 1 && threads > 1 && !atomic_exchange(&is_owned, true)) {
      run_shared(&parts, at.part, taken, threads);
      is_owned = false;
    } else {
      for (int64_t part = at.part; part < at.part + taken; ++part) run_part(&parts, part);
    }
    at.part += taken;
    if (at.part == parts.count) at = (hal_progress){at.task + 1, 0};
    if (nanoseconds() > deadline) break;
  }
  return at;
}

// A forked child has the parent's state but none of its threads. It starts its own when needed.
static void forget_workers(void) {
  for (int thread = 0; thread <= workers; ++thread) shares[thread].left = 0;
  workers = sleepers = 0;
  is_owned = false;
  sleep_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  wake_up = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

__attribute__((constructor)) static void watch_for_fork(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}
