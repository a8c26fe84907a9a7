// Convolution with channels last, in groups of GROUP channels and as many filters. `packed` is
// (1, kh, kw, GROUP, filters). A vector of channels takes a strip of neighbouring pixels at once,
// so that each weight is loaded once for the strip, and each input once for all the taps that meet
// it. Each member of a group takes a turn in all the lanes of that group.

enum {
  STRIP = 7,  // Enough sums to hide a multiply-add's latency, and leave half of 16 registers free.
  RUN = 256,  // Channels at a time.
  // Pixel w of a strip meets column w * STEP + j under tap j. Where taps do not overlap, STEP is
  // the filter's width, and the columns are not evenly spaced in the image.
  COLUMNS_READ = (STRIP - 1) * STEP + FILTER_WIDTH,
  POINTERS = VECTOR_BYTES / sizeof(void*),
  PIECES = (COLUMNS_READ + POINTERS - 1) / POINTERS,
};

typedef uintptr_t addresses __attribute__((vector_size(VECTOR_BYTES), may_alias));
typedef const x_element* footprint[FILTER_HEIGHT][PIECES * POINTERS];

#ifdef PADDING  // The images are bytes.
#define LOAD(from) (vector) load_bytes(from, (x_element)(-1) < 0)
#else
#define PADDING(args) 0
#define LOAD(from) load_channels(from, 1)
#endif

HAL_FUNCTION vector load_member(const x_element* from, hal_index channel, hal_index member) {
  if (GROUP >= LANES) return x_load(from + (channel & -GROUP) + member) - (vector){0};
  const vector all = LOAD(from + channel);
  lane_numbers firsts;
  UNROLLED (lane, LANES) firsts[lane] = lane & -GROUP;
  return GROUP > 1 ? shuffled(all, firsts + (int)member) : all;
}

// Of a strip's columns from its first, in the image and in memory.
typedef struct {
  addresses columns[PIECES], bytes[PIECES];
} distances;

// Padding reads from a run of zeros.
HAL_FUNCTION void locate(footprint under, const hal_arguments* args, const distances* apart,
                         pixel at, hal_index first, const x_element* zeros) {
  const hal_index *stride = args->x.stride, left = pixel_under(args, 1, at.column, 0);
  const x_element* corner = args->x.data + at.image * stride[0] + left * stride[3] + first;
  for (int i = 0; i < FILTER_HEIGHT; ++i) {
    const hal_index v = pixel_under(args, 0, at.row, i);
    const uintptr_t width = is_inside(args, 0, v) ? args->x.shape[3] : 0;
    UNROLLED (k, PIECES) {
      const addresses inside = (addresses)(apart->columns[k] + (uintptr_t)left < width);
      ((addresses*)under[i])[k] =
          (inside & (apart->bytes[k] + (uintptr_t)(corner + v * stride[2]))) |
          (~inside & (uintptr_t)(zeros + LANES));
    }
  }
}

// The last vector ends with the last channel. So it may overlap the one before, or start before 0.
FUSING void convolve_strip(footprint under, const real* weights, hal_index tap_step,
                           hal_index count, real (*to)[LANES + RUN]) {
  FUSE for (hal_index next = 0; next < count; next += LANES) {
    const hal_index channel = min(next, count - LANES);
    vector sums[STRIP] = {0};
    for (int i = 0; i < FILTER_HEIGHT; ++i) {
      HAL_ROLLED for (hal_index member = 0; member < GROUP; ++member) {
        const real* row = weights + (i * FILTER_WIDTH * GROUP + member) * tap_step + channel;
        vector taps[FILTER_WIDTH];
        UNROLLED (j, FILTER_WIDTH) taps[j] = *(const vector*)(row + j * GROUP * tap_step);
        UNROLLED (k, COLUMNS_READ) {
          const vector input = load_member(under[i][k], channel, member);
          UNROLLED (w, STRIP) {
            if (k >= w * STEP && k < w * STEP + FILTER_WIDTH)
              MULTIPLY_ADD(sums[w], input, taps[k - w * STEP]);
          }
        }
      }
    }
    UNROLLED (w, STRIP) *(vector*)(to[w] + LANES + channel) = sums[w];
  }
}

static const hal_sharing hal_shared_as = {
    .is_gemm = true, .rows_axis = ROWS, .columns_axis = FILTERS};

HAL_KERNEL(depthwise) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis columns = HAL_WINDOW.axes[COLUMNS], channels = HAL_WINDOW.axes[FILTERS];
  real sums[STRIP][LANES + RUN] ALIGNED;
  x_element zeros[RUN + LANES];
  for (int k = 0; k < RUN + LANES; ++k) zeros[k] = PADDING(&args);
  footprint under ALIGNED;
  distances apart;
  for (int k = 0; k < PIECES * POINTERS; ++k) {
    const hal_index column = k / STEP * args.stride[1] + k % STEP * args.dilation[1];
    apart.columns[k / POINTERS][k % POINTERS] = column;
    apart.bytes[k / POINTERS][k % POINTERS] = column * args.x.stride[3] * sizeof(x_element);
  }
  for (hal_index first = channels.start; first < channels.end; first += RUN) {
    const hal_index count = min(channels.end - first, RUN);
    HAL_FOR(IMAGES, image) HAL_FOR(ROWS, row) {
      for (hal_index column = columns.start; column < columns.end; column += STRIP) {
        locate(under, &args, &apart, (pixel){image, row, column}, first, zeros);
        convolve_strip(under, args.packed.data + first, args.packed.shape[packed_rank - 1], count,
                       sums);
        finish_run(&args, (pixel){image, row, column}, min(columns.end - column, STRIP), first,
                   count, sums[0] + LANES, LANES + RUN);
      }
    }
  }
}
