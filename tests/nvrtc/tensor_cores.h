// What hal_cuda's tensor_cores.h says that its instructions do, on the warps of warps.h.

typedef hal_uint32 word;

static char shared_memory[HAL_SHARED_BYTES] __attribute__((aligned(128)));

// A copy spoils its target at once, and arrives only when it is waited for.
typedef struct {
  int place, batch;
  char bytes[16];
} copy;
static copy copies[MOST_ITEMS][64];
static int copy_counts[MOST_ITEMS], batches[MOST_ITEMS];

static void start_copy(int place, const void* from, bool is_present) {
  if ((place | (uintptr_t)from) % 16 || place + 16 > HAL_SHARED_BYTES) abort();
  copy* started = &copies[local_id][copy_counts[local_id]++];
  *started = (copy){place, batches[local_id]};
  if (is_present) memcpy(started->bytes, from, 16);
  memset(shared_memory + place, 0x7b, 16);
}

static void close_batch(void) { ++batches[local_id]; }

static void AWAIT_BATCHES(int most) {
  int kept = 0;
  for (copy* one = copies[local_id]; one < copies[local_id] + copy_counts[local_id]; ++one) {
    if (one->batch < batches[local_id] - most) {
      memcpy(shared_memory + one->place, one->bytes, 16);
    } else {
      copies[local_id][kept++] = *one;
    }
  }
  copy_counts[local_id] = kept;
}

// Each lane offers some words, and all get them. Two tables take turns, so one wait is enough.
typedef word offers[WARP][6];
static const offers* exchange(const word* own, int count) {
  static offers tables[2];
  static int turns[MOST_ITEMS];
  offers* table = &tables[turns[local_id]++ % 2];
  memcpy((*table)[local_id % WARP], own, count * sizeof(word));
  wait_at(RUNNING);
  return table;
}

static void load_blocks(word* to, int place) {
  const offers* places = exchange((word[]){place}, 1);
  const int line = local_id % WARP / 4, column = local_id % 4;
  for (int block = 0; block < 4; ++block)
    memcpy(to + block, shared_memory + (*places)[8 * block + line][0] + 4 * column, 4);
}

static float as_number(word bits) { return (c_float_bits){.bits = bits}.number; }

static double times(word a, word b) {
  if (!IS_HALF) return (double)as_number(a & 0xffffe000) * as_number(b & 0xffffe000);
  if (IS_BFLOAT16) {
    return (double)as_number(a << 16) * as_number(b << 16) +
           (double)as_number(a & 0xffff0000) * as_number(b & 0xffff0000);
  }
  const hal_uint16 halves[] = {a, b, a >> 16, b >> 16};
  return (double)hal_load_half(halves) * hal_load_half(halves + 1) +
         (double)hal_load_half(halves + 2) * hal_load_half(halves + 3);
}

// It rounds towards zero.
static void multiply_add(float* sums, const word* a, const word* b) {
  const offers* lanes = exchange((word[]){a[0], a[1], a[2], a[3], b[0], b[1]}, 6);
  for (int k = 0; k < 4; ++k) {
    const int row = local_id % WARP / 4, is_lower = k / 2, column = local_id % 4 * 2 + k % 2;
    double sum = sums[k];
    for (int j = 0; j < 8; ++j) {
      sum += times((*lanes)[4 * row + j % 4][j / 4 * 2 + is_lower],
                   (*lanes)[4 * column + j % 4][4 + j / 4]);
    }
    sums[k] = fabs((float)sum) > fabs(sum) ? nextafterf(sum, 0) : sum;
  }
}

static word round_to_tf32(float value) {
  const word bits = (c_float_bits){value}.bits;
  return (isfinite(value) ? bits + 0x1000 : bits) & 0xffffe000;
}
