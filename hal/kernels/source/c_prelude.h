// The prelude of plain C11 on the host, and the model for every other: a prelude defines each
// name below that starts with HAL_ or hal_, and offers the math functions for any float type.

#include <stdbool.h>
#include <stdint.h>
#include <tgmath.h>
#undef I
#undef complex

typedef int8_t hal_int8;
typedef int16_t hal_int16;
typedef int32_t hal_int32;
typedef int64_t hal_int64;
typedef uint8_t hal_uint8;
typedef uint16_t hal_uint16;
typedef uint32_t hal_uint32;
typedef uint64_t hal_uint64;

// The address space of buffers, and what precedes a helper function.
#define HAL_GLOBAL
#define HAL_FUNCTION static inline __attribute__((always_inline))

// The head of an entry point, and how its body reaches what a launch passes.
#ifndef HAL_LINKAGE
#define HAL_LINKAGE
#endif
#define HAL_KERNEL(name)                                                          \
  HAL_LINKAGE void name(const hal_window* hal_part, const hal_values* hal_passed, \
                        void* const* hal_buffers)
#define HAL_WINDOW (*hal_part)
#define HAL_VALUES (*hal_passed)
#define HAL_BUFFER(number) hal_buffers[number]

// Runs the next statement with `i` at each position along a window's axis that is this thread's.
// Steps are 1. The last axis has a macro of its own, as the place to vectorise.
#define HAL_FOR(axis, i)                                                               \
  for (hal_index i = HAL_WINDOW.axes[axis].start, i##_end = HAL_WINDOW.axes[axis].end; \
       i < i##_end; ++i)
// HAL_INDEPENDENT precedes a loop whose iterations do not depend on each other.
#if defined(__clang__)
#define HAL_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define HAL_INDEPENDENT _Pragma("GCC ivdep")
#endif
#define HAL_FOR_LAST(axis, i) HAL_INDEPENDENT HAL_FOR(axis, i)

// Asks for a loop with a constant count to be unrolled. Clang takes GCC's pragma as a factor, and
// applies it before inlining has shown the count. HAL_ROLLED, which a prelude may leave out, keeps
// a loop whole for the vectoriser.
#if defined(__clang__)
#define HAL_UNROLL _Pragma("clang loop unroll(full)")
#define HAL_ROLLED _Pragma("clang loop unroll(disable)")
#else
#define HAL_UNROLL _Pragma("GCC unroll 16")
#define HAL_ROLLED _Pragma("GCC unroll 1")
#endif

// Atomic operations on unsigned words, which give the old value and order nothing else. A prelude
// may lack those of 64 bits, or all. HAL_PEEK reads a word, and is only ever a shortcut.
HAL_FUNCTION uint32_t c_swap32(uint32_t* word, uint32_t expected, uint32_t desired) {
  __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

HAL_FUNCTION uint64_t c_swap64(uint64_t* word, uint64_t expected, uint64_t desired) {
  __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

#define HAL_SWAP32(word, expected, desired) c_swap32(word, expected, desired)
#define HAL_SWAP64(word, expected, desired) c_swap64(word, expected, desired)
#define HAL_FETCH_ADD32(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELAXED)
#define HAL_FETCH_ADD64(word, value) __atomic_fetch_add(word, value, __ATOMIC_RELAXED)
#define HAL_PEEK(word, bits) __atomic_load_n(word, __ATOMIC_RELAXED)

// float16 is converted with integer arithmetic, which every compiler has and can vectorise.
typedef union {
  float number;
  uint32_t bits;
} c_float_bits;

HAL_FUNCTION float hal_load_half(const hal_uint16* element) {
  const uint32_t sign = *element & 0x8000u, magnitude = *element & 0x7fffu;
  const uint32_t subnormal = (c_float_bits){.number = (float)(int32_t)magnitude * 0x1p-24f}.bits;
  const uint32_t exponent_shift = magnitude < 0x7c00u ? 127 - 15 : 255 - 31;
  const uint32_t normal = (magnitude << 13) + (exponent_shift << 23);
  return (c_float_bits){.bits = sign << 16 | (magnitude < 0x400u ? subnormal : normal)}.number;
}

// Rounds to nearest, ties to even.
HAL_FUNCTION void hal_store_half(hal_uint16* element, float value) {
  const uint32_t bits = (c_float_bits){.number = value}.bits, magnitude = bits & 0x7fffffffu;
  // The floats just above 0.5 are 2^-24 apart, as subnormal halves are: the addition rounds.
  const uint32_t subnormal = (c_float_bits){.number = fabsf(value) + 0.5f}.bits & 0x7ffu;
  const uint32_t normal = (magnitude - ((127 - 15) << 23) + 0xfffu + (magnitude >> 13 & 1)) >> 13;
  const uint32_t finite = magnitude < 0x38800000u ? subnormal : normal < 0x7c00u ? normal : 0x7c00u;
  *element = (hal_uint16)((bits >> 16 & 0x8000u) | (magnitude > 0x7f800000u ? 0x7e00u : finite));
}
