// Memory of the calling thread's own, for tiles too large for every caller's stack. Its contents
// last until the kernel returns.

enum { SCRATCH_BYTES = 2 << 20 };
static void* (*hal_scratch)(void);
