// What the argument binder's declarations are made of. It follows the prelude, and the
// definitions of hal_index, real and HAL_WINDOW_RANK.

// Those of OpenCL and CUDA refuse or convert arguments of mixed types, each in its own way.
#undef min
#undef max
#define min(a, b) ((b) < (a) ? (b) : (a))
#define max(a, b) ((a) < (b) ? (b) : (a))

// A prelude may have a quicker one for the built-in operators.
#ifndef HAL_OWN
#define HAL_OWN(name, given) name given
#define HAL_ERF(x) erf(x)
#define HAL_TANH(x) tanh(x)
#define HAL_LOGISTIC(x) (1 / (1 + exp(-(x))))
#endif

#ifndef HAL_ROLLED
#define HAL_ROLLED
#endif

typedef struct {
  hal_int64 start, end, step, size;
} hal_axis;

typedef struct {
  hal_axis axes[HAL_WINDOW_RANK];
} hal_window;

typedef union {
  hal_uint32 bits;
  float number;
} hal_word;

// bfloat16 is the upper half of a float.
HAL_FUNCTION float hal_from_bfloat16(hal_uint32 bits) {
  const hal_word word = {bits << 16};
  return word.number;
}

HAL_FUNCTION hal_uint16 hal_to_bfloat16(float value) {
  hal_word word;
  word.number = value;
  return (value != value ? 0x7fc00000u : word.bits + 0x7fff + (word.bits >> 16 & 1)) >> 16;
}

#define HAL_LOAD_PLAIN(element) (*(element))
#define HAL_LOAD_BOOL HAL_LOAD_PLAIN
#define HAL_LOAD_HALF(element) hal_load_half(element)
#define HAL_LOAD_BFLOAT16(element) hal_from_bfloat16(*(element))
#define HAL_STORE_PLAIN(element, value) (*(element) = (value))
#ifndef HAL_STORE_BOOL
#define HAL_STORE_BOOL HAL_STORE_PLAIN
#endif
#define HAL_STORE_HALF(element, value) hal_store_half(element, value)
#define HAL_STORE_BFLOAT16(element, value) (*(element) = hal_to_bfloat16(value))

#if defined(__GNUC__)
#define HAL_USUALLY(condition) __builtin_expect(condition, 1)
#else
#define HAL_USUALLY(condition) (condition)
#endif

// One comparison, which a compiler should expect to hold.
#define HAL_IS_BELOW(index, extent) ((hal_unsigned_index)(index) < (hal_unsigned_index)(extent))
#define HAL_IS_INSIDE(index, extent) HAL_USUALLY(HAL_IS_BELOW(index, extent))

// C has no empty arrays.
#define HAL_AT_LEAST_ONE(count) ((count) ? (count) : 1)

// For a tensor x: x_element is what memory holds, and x_value what arithmetic sees. `data` points
// at the element whose index is all zeros, and strides count elements.
// Its name is only ever pasted, so it may be that of a macro.
// An offset's loop must unroll early, or PoCL vectorises it in place of the loop over points.
#define HAL_TENSOR(x, rank, element, value, format, qualifier)                                    \
  enum { x##_rank = rank };                                                                       \
  typedef element x##_element;                                                                    \
  typedef value x##_value;                                                                        \
  typedef struct {                                                                                \
    HAL_GLOBAL qualifier element* data;                                                           \
    hal_index shape[HAL_AT_LEAST_ONE(rank)], stride[HAL_AT_LEAST_ONE(rank)];                      \
  } x##_tensor;                                                                                   \
  HAL_FUNCTION hal_index x##_offset(const x##_tensor* tensor, const hal_index* at) {              \
    hal_index offset = 0;                                                                         \
    HAL_UNROLL for (int axis = 0; axis < rank; ++axis) offset += at[axis] * tensor->stride[axis]; \
    return offset;                                                                                \
  }                                                                                               \
  HAL_FUNCTION value x##_load(HAL_GLOBAL const element* from) { return HAL_LOAD_##format(from); } \
  HAL_FUNCTION value x##_get(const x##_tensor* tensor, const hal_index* at) {                     \
    return x##_load(tensor->data + x##_offset(tensor, at));                                       \
  }

#define HAL_WRITABLE(x, rank, element, value, format)                                      \
  HAL_FUNCTION void x##_store(HAL_GLOBAL element* to, value result) {                      \
    HAL_STORE_##format(to, result);                                                        \
  }                                                                                        \
  HAL_FUNCTION void x##_set(const x##_tensor* tensor, const hal_index* at, value result) { \
    x##_store(tensor->data + x##_offset(tensor, at), result);                              \
  }

// Every scalar travels in eight bytes, so that all compilers lay out hal_values alike.
#define HAL_SLOT(type) \
  union {              \
    type value;        \
    hal_int64 room;    \
  }
