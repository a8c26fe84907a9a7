// Vectors of `real`, VECTOR_BYTES wide. The compiler maps them to AVX-512, AVX2, SSE or NEON.

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real)), may_alias));

#define UNROLLED(i, count) _Pragma("GCC unroll 64") for (int i = 0; i < (count); ++i)
#define ALIGNED __attribute__((aligned(64)))

// A function marked FUSING may contract a * b + c in each block that opens with FUSE. Nothing else
// does, so an element's bits never depend on which loop happened to compute it.
#if defined(__clang__)
#define FUSING static __attribute__((noinline))
#define FUSE _Pragma("clang fp contract(fast)")
#else
#define FUSING static __attribute__((noinline, optimize("fp-contract=fast")))
#define FUSE
#endif
