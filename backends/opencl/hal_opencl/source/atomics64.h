// What follows the prelude on a device with this extension.

#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define HAL_SWAP64(word, expected, desired) atom_cmpxchg(word, (ulong)(expected), (ulong)(desired))
#define HAL_FETCH_ADD64(word, value) atom_add(word, value)
