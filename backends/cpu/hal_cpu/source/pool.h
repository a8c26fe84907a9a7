// The thread pool's interface. cffi reads this file too, so it has no preprocessor lines.

typedef struct {
  void (*entry)(const void* window, const void* values, void* const* buffers);
  const char* parts;  // Packed windows, which may run in any order and at the same time.
  int64_t window_bytes, part_count;
  const void* values;
  void* const* buffers;
} hal_task;

// Runs the tasks one after another on up to `threads` threads, of which the caller is one. It
// returns how many it ran: all, unless they take so long that Python should look for signals.
int64_t hal_run(const hal_task* tasks, int64_t count, int threads);

// See scratch.h.
void* hal_thread_scratch(void);

// Every compiled kernel's library exports this, to be given the function above.
void* hal_entry_point(void* (*scratch)(void));
