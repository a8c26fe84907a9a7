// What follows the prelude on a processor, whose vectors have HAL_LANES floats. Like the vector
// kernels, it needs a driver that is built on Clang.

// Left to itself, Clang takes four half-wide vectors at a time, and the rest one by one.
#define HAL_PRAGMA(text) _Pragma(#text)
#define HAL_IN_LANES(how, lanes) \
  HAL_PRAGMA(clang loop vectorize(how) vectorize_width(lanes) interleave_count(1))
#undef HAL_INDEPENDENT
#define HAL_INDEPENDENT HAL_IN_LANES(assume_safety, HAL_LANES)
#define HAL_VECTORISABLE HAL_IN_LANES(enable, HAL_LANES)

// Clang would load a vector of constant ones under a mask, which takes 50 times as long if no lane
// is true and the constant's page has never been read. Every launch has one dimension.
#define HAL_STORE_BOOL(element, value) (*(element) = (value) ? (uchar)get_work_dim() : 0)
