// The instructions of compute capability 8.0 that tensor_product.c is made of. A word holds one
// float or two halves, and a place in shared memory is a number of bytes from its start.

typedef hal_uint32 word;

extern __shared__ __align__(128) char shared_memory[];

HAL_FUNCTION word shared_address(int place) {
  return (word)__cvta_generic_to_shared(shared_memory) + place;
}

// Starts to copy 16 aligned bytes, or else to write zeros.
HAL_FUNCTION void start_copy(int place, const void* from, bool is_present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(place)), "l"(__cvta_generic_to_global(from)),
                 "r"(is_present ? 16 : 0)
               : "memory");
}

HAL_FUNCTION void close_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until no more than this many of the thread's latest batches of copies are under way.
#define AWAIT_BATCHES(most) asm volatile("cp.async.wait_group %0;" ::"n"(most) : "memory")

// A warp reads four blocks of 8 lines of 4 words. Lane 8 * b + i names line i of block b, and lane
// 4 * i + j gets word j of line i of each block.
HAL_FUNCTION void load_blocks(word* to, int place) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(shared_address(place))
               : "memory");
}

#if IS_BFLOAT16
#define MULTIPLY "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
#elif IS_HALF
#define MULTIPLY "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#else
#define MULTIPLY "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
#endif

// A warp multiplies 16 lines of A by 8 of B, each of 8 words. In blocks as above, `a` is the upper
// left, lower left, upper right and lower right, and `b` the left and the right. Lane 4 * i + j has
// the sums of rows i and i + 8, in columns 2 * j and 2 * j + 1.
HAL_FUNCTION void multiply_add(float* sums, const word* a, const word* b) {
  asm volatile(MULTIPLY " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// To the nearest. A tensor core would cut the last 13 bits off.
HAL_FUNCTION word round_to_tf32(float value) {
  word rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

HAL_FUNCTION float as_number(word bits) { return __uint_as_float(bits); }
