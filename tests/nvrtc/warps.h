// A GPU's groups and warps on the processor, as a prelude that follows c_prelude.h.
//
// Each work-item is a coroutine. A warp runs by itself up to a barrier, before the next one starts,
// so a missing barrier gives a wrong result every time.

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#undef HAL_FOR
#undef HAL_FOR_LAST
#define HAL_LOCAL static
#define HAL_GROUP_KERNEL HAL_KERNEL
#define HAL_GROUP_ID group_id
#define HAL_LOCAL_ID local_id
#define HAL_ITEM_ID (group_id * group_size + local_id)
#define HAL_BARRIER() wait_at(BARRIER)

enum { WARP = 32, MOST_ITEMS = 128, STACK_BYTES = 1 << 16 };
typedef enum { RUNNING, BARRIER, DONE } state;

static int64_t group_id, group_size;
static int local_id;
static ucontext_t scheduler, items[MOST_ITEMS];
static state states[MOST_ITEMS];
static void (*kernel)(const void*, const void*, const void*);
static const void* const* kernel_arguments;

// At RUNNING, it waits only for the other lanes of its warp.
static void wait_at(state place) {
  states[local_id] = place;
  swapcontext(&items[local_id], &scheduler);
}

static void run_item(void) {
  kernel(kernel_arguments[0], kernel_arguments[1], kernel_arguments[2]);
  states[local_id] = DONE;
}

// Returns whether any work-item has more to do.
static bool run_to_barrier(void) {
  bool goes_on = false;
  for (int first = 0; first < group_size; first += WARP) {
    for (bool is_running = true; is_running;) {
      is_running = false;
      for (local_id = first; local_id < first + WARP; ++local_id) {
        if (states[local_id] == RUNNING) swapcontext(&scheduler, &items[local_id]);
        is_running |= states[local_id] == RUNNING;
      }
    }
  }
  for (int item = 0; item < group_size; ++item) {
    if (states[item] == BARRIER) states[item] = RUNNING, goes_on = true;
  }
  return goes_on;
}

void launch(void* entry, const void* const* arguments, int64_t count, int64_t size) {
  static char stacks[MOST_ITEMS][STACK_BYTES];
  kernel = entry, kernel_arguments = arguments, group_size = size;
  for (group_id = 0; group_id * size < count; ++group_id) {
    if (size == 1) {
      run_item();
      continue;
    }
    for (int item = 0; item < size; ++item) {
      getcontext(&items[item]);
      items[item].uc_stack = (stack_t){.ss_sp = stacks[item], .ss_size = STACK_BYTES};
      items[item].uc_link = &scheduler;
      makecontext(&items[item], run_item, 0);
      states[item] = RUNNING;
    }
    while (run_to_barrier());
  }
}
