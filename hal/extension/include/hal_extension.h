// The interface between hal and a native extension, for C99 and C++11 or later.
//
// An extension is a shared library that defines `hal_extension`. Calls into one load take turns,
// on any thread, so its state needs no lock. The work that they enqueue is in order only within one
// queue. No C++ exception may leave a call.
#ifndef HAL_EXTENSION_H
#define HAL_EXTENSION_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// --- hal reads the declarations between these rules. ---

// hal loads a library of its own version or an earlier one. A later version may add services,
// constants, and members at the end of hal_call and hal_library. Nothing else ever changes.
#define HAL_ABI_VERSION 1

enum { HAL_OK = 0 };    // Any other code is the extension's own, and becomes an ExtensionError.
enum { HAL_ANY = -1 };  // In place of a count.
enum { HAL_UNTIL_RETURN = 0, HAL_UNTIL_CLOSE = 1 };
enum { HAL_DEBUG = 10, HAL_INFO = 20, HAL_WARNING = 30, HAL_ERROR = 40 };
enum {
  HAL_FLOAT16 = 1,
  HAL_FLOAT32 = 2,
  HAL_FLOAT64 = 3,
  HAL_INT8 = 4,
  HAL_INT16 = 5,
  HAL_INT32 = 6,
  HAL_INT64 = 7,
  HAL_UINT8 = 8,
  HAL_UINT16 = 9,
  HAL_UINT32 = 10,
  HAL_UINT64 = 11,
  HAL_BOOL = 12,
  HAL_BFLOAT16 = 13,
};

typedef struct hal_tensor {
  void* handle;    // The buffer: an address on cpu and cuda, a cl_mem on opencl.
  int64_t offset;  // Of the element at index zero, in bytes.
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides;  // In bytes. One may be zero or negative.
} hal_tensor;

// How the services at the end of this file reach hal.
enum { HAL_ASK_ALLOCATE = 1, HAL_ASK_RESULT = 2, HAL_ASK_LOG = 3, HAL_ASK_FAIL = 4 };
typedef struct hal_request {
  int32_t service;
  int32_t option;
  int64_t count;
  const void* data;
  void* answer;
} hal_request;

// This and all that it points to are valid until the call returns, and for its thread alone.
typedef struct hal_call {
  void* state;  // What `init` left here. Each load has its own.

  const char* backend;
  int32_t device_index;
  void* queue;    // Enqueue work here: a cudaStream_t, a cl_command_queue, or NULL on cpu.
  void* context;  // On opencl, the cl_context. On cuda, the device is current.
  void* device;   // On opencl, the cl_device_id.

  int32_t precision;  // Of the parameters and the result: HAL_FLOAT32 or HAL_FLOAT64.
  int64_t param_count;
  const void* params;
  int32_t tensor_count;
  const hal_tensor* tensors;  // The inputs, and then the outputs.

  // For hal_ask alone.
  hal_request* request;
  void (*serve)(void);
} hal_call;

typedef struct hal_function {
  const char* name;
  int32_t (*run)(hal_call* call);
  // hal refuses a call with other counts.
  int32_t params;   // Or HAL_ANY.
  int32_t inputs;   // Tensors that are only read, or HAL_ANY.
  int32_t outputs;  // Tensors that are written.
} hal_function;

typedef struct hal_library {
  int32_t abi_version;   // HAL_ABI_VERSION. It comes first in every version.
  const char* backends;  // Names, separated by spaces: "cpu", "opencl", "cuda".
  // Either may be NULL. The work that `init` enqueues finishes before any call, and that of all
  // calls before `clean_up`. If `init` fails, `clean_up` is not called.
  int32_t (*init)(hal_call* call);
  void (*clean_up)(hal_call* call);
  int32_t function_count;
  const hal_function* functions;
} hal_library;

// --- hal reads the declarations between these rules. ---

#ifdef _WIN32
__declspec(dllexport)
#endif
extern const hal_library hal_extension;

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

// The element at index zero, where a handle is an address.
static inline void* hal_data(const hal_tensor* tensor) {
  return (char*)tensor->handle + tensor->offset;
}

static inline double hal_param(const hal_call* call, int64_t index) {
  if (call->precision == HAL_FLOAT32) return ((const float*)call->params)[index];
  return ((const double*)call->params)[index];
}

static inline void* hal_ask(hal_call* call, int32_t service, int32_t option, int64_t count,
                            const void* data) {
  hal_request request = {service, option, count, data, NULL};
  call->request = &request;
  call->serve();
  call->request = NULL;
  return request.answer;
}

// Services. If one gives NULL, return any code: the caller gets the real cause.

// A buffer from the device's pool, like a tensor's handle. Never free it: hal does, once its
// `lifetime` (HAL_UNTIL_...) is over and the work enqueued until then has finished.
static inline void* hal_allocate(hal_call* call, int64_t nbytes, int32_t lifetime) {
  return hal_ask(call, HAL_ASK_ALLOCATE, lifetime, nbytes, NULL);
}

// Zeroed host memory for the array that the caller gets, in C order. hal waits for the queue
// before handing it over, so enqueued work may fill it.
static inline void* hal_result(hal_call* call, int32_t rank, const int64_t* shape) {
  return hal_ask(call, HAL_ASK_RESULT, 0, rank, shape);
}

// To Python's logger "hal.extension". Text is UTF-8, and is copied.
static inline void hal_log(hal_call* call, int32_t level, const char* message) {
  hal_ask(call, HAL_ASK_LOG, level, 0, message);
}

// Notes a message and gives `code` back, for `return hal_fail(call, 1, "...")`.
static inline int32_t hal_fail(hal_call* call, int32_t code, const char* message) {
  hal_ask(call, HAL_ASK_FAIL, 0, 0, message);
  return code;
}

// Writes one element of what hal_result gave.
static inline void hal_store(const hal_call* call, void* result, int64_t index, double value) {
  if (call->precision == HAL_FLOAT32) {
    ((float*)result)[index] = (float)value;
  } else {
    ((double*)result)[index] = value;
  }
}

#endif
