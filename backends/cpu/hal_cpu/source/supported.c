// Whether this processor has what a target's kernels need. It is built for the plainest one, with
// NEEDS before each of the macros that the kernels were built with.

#include <stdbool.h>

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };

static bool has(unsigned leaf, unsigned subleaf, int place, unsigned bits) {
  unsigned words[4];
  return __get_cpuid_count(leaf, subleaf, words + EAX, words + EBX, words + ECX, words + EDX) &&
         (words[place] & bits) == bits;
}

// The system must also keep the registers when it switches threads.
static inline bool saves(unsigned registers) {
  unsigned low = 0, high;
  if (has(1, 0, ECX, bit_OSXSAVE)) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return (low & registers) == registers;
}

bool hal_is_supported(void) {
  return has(1, 0, ECX, bit_SSE4_2 | bit_POPCNT)
#ifdef NEEDS__AVX2__
         && saves(0x06) && has(1, 0, ECX, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) &&
         has(7, 0, EBX, bit_AVX2 | bit_BMI | bit_BMI2)
#endif
#ifdef NEEDS__AVXVNNI__
         && has(7, 1, EAX, 1 << 4)
#endif
#ifdef NEEDS__AVX512F__
         && saves(0xe6) &&
         has(7, 0, EBX, bit_AVX512F | bit_AVX512DQ | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL)
#endif
#ifdef NEEDS__AVX512VNNI__
         && has(7, 0, ECX, 1 << 11)
#endif
#ifdef NEEDS__AVX512BF16__
         && has(7, 1, EAX, 1 << 5)
#endif
      ;
}

#elif defined(NEEDS__ARM_FEATURE_DOTPROD) && defined(__linux__)
#include <sys/auxv.h>

bool hal_is_supported(void) { return getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }

#else
bool hal_is_supported(void) { return true; }
#endif
