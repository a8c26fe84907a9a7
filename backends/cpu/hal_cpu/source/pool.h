// The thread pool's interface. cffi reads this file too, so it has no preprocessor lines.

typedef struct {
  void (*entry)(const void* window, const void* values, void* const* buffers);
  int64_t window, window_end, values;  // Places in the table of arguments, in bytes.
  void* const* buffers;
} hal_task;

typedef struct {
  int64_t task, part;
} hal_progress;

// Runs the tasks one after another on up to `threads` threads, of which the caller is one. It goes
// on from `from` to the end, unless that takes so long that Python should look for signals.
hal_progress hal_run(const hal_task* tasks, int64_t count, const char* table, int threads,
                     hal_progress from);

// See scratch.h.
void* hal_thread_scratch(void);

// Every compiled kernel's library exports this, to be given the function above.
void* hal_entry_point(void* (*scratch)(void));
