// An extension that shows its tests what it was given. It compiles as C and as C++.
#include <hal_extension.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef ABI
#define ABI HAL_ABI_VERSION
#endif
#ifndef BACKENDS
#define BACKENDS "cpu opencl cuda"
#endif
#ifndef STEP
#define STEP 1
#endif
#ifndef FIRST_NAME
#define FIRST_NAME "count"
#endif

static int32_t give(hal_call* call, const double* values, int64_t count) {
  void* result = hal_result(call, 1, &count);
  for (int64_t i = 0; result && i < count; ++i) hal_store(call, result, i, values[i]);
  return HAL_OK;
}

// It sleeps for its parameter, in seconds, between reading the count and writing it.
static int32_t count(hal_call* call) {
  const double next = *(double*)call->state + STEP;
  hal_log(call, HAL_INFO, "counting");
  if (call->param_count) usleep((useconds_t)(hal_param(call, 0) * 1e6));
  *(double*)call->state = next;
  return give(call, &next, 1);
}

static int32_t describe(hal_call* call) {
  const hal_tensor* x = &call->tensors[call->tensor_count - 1];
  double facts[32] = {(double)x->offset, (double)x->dtype};
  for (int axis = 0; axis < x->rank; ++axis) {
    facts[2 + axis] = (double)x->shape[axis];
    facts[2 + x->rank + axis] = (double)x->strides[axis];
  }
  return give(call, facts, 2 + 2 * x->rank);
}

static int32_t natives(hal_call* call) {
  const double facts[] = {(double)(uintptr_t)call->queue, (double)call->device_index};
  hal_log(call, HAL_WARNING, call->backend);
  return give(call, facts, 2);
}

static int32_t shaped(hal_call* call) {
  int64_t shape[8];
  for (int axis = 0; axis < call->param_count; ++axis) shape[axis] = (int64_t)hal_param(call, axis);
  return hal_result(call, (int32_t)call->param_count, shape) ? HAL_OK : 1;
}

static int32_t allocate(hal_call* call) {
  return hal_allocate(call, (int64_t)hal_param(call, 0), (int32_t)hal_param(call, 1)) ? HAL_OK : 1;
}

static int32_t refuse(hal_call* call) { return hal_fail(call, 42, "caf\xc3\xa9 is closed"); }

static int32_t fill(hal_call* call) {
#ifdef OPENCL
  const hal_tensor* y = &call->tensors[0];
  return clEnqueueFillBuffer(call->queue, y->handle, call->params, 4, y->offset, 4 * y->shape[0], 0,
                             NULL, NULL);
#else
  for (int64_t i = 0; i < call->tensors[0].shape[0]; ++i)
    ((float*)hal_data(&call->tensors[0]))[i] = (float)hal_param(call, 0);
  return HAL_OK;
#endif
}

static int32_t ranked(hal_call* call) {
  return hal_result(call, (int32_t)hal_param(call, 0), NULL) ? HAL_OK : 1;
}

static int32_t interrupted(hal_call* call) {
  const double one = 1;
  raise(SIGINT);
  return give(call, &one, 1);
}

static int32_t init(hal_call* call) {
#ifdef INIT_FAILS
  hal_allocate(call, 4096, HAL_UNTIL_CLOSE);
  return hal_fail(call, 7, "no licence");
#endif
  call->state = calloc(1, sizeof(double));
  return HAL_OK;
}

static void clean_up(hal_call* call) {
  hal_log(call, HAL_WARNING, *(double*)call->state ? "cleaned up after counting" : "cleaned up");
  free(call->state);
}

static const hal_function functions[] = {
    {FIRST_NAME, count, HAL_ANY, 0, 0},    {"describe", describe, 0, 1, 0},
    {"natives", natives, 0, 0, 0},         {"shaped", shaped, HAL_ANY, 0, 0},
    {"allocate", allocate, 2, 0, 0},       {"refuse", refuse, 0, HAL_ANY, 0},
    {"fill", fill, 1, HAL_ANY, 1},         {"ranked", ranked, 1, 0, 0},
    {"interrupted", interrupted, 0, 0, 0},
};

const hal_library hal_extension = {ABI, BACKENDS, init, clean_up, 9, functions};
