// Convolution with one filter for each channel, with channels last. `packed` is
// (1, kh, kw, channels). A vector of channels takes a strip of neighbouring pixels at once, so that
// each weight is loaded once for the strip, and each input once for all the taps that meet it.
//
// A GROUP of channels may also have as many filters. Each member then takes a turn in all the lanes
// of its group, and `packed` is (1, kh, kw, GROUP, filters).

enum {
  STRIP = 7,  // Enough sums to hide a multiply-add's latency, and leave half of 16 registers free.
  RUN = 256,  // Channels at a time.
  // Pixel w of a strip meets column w * STEP + j under tap j. Where taps do not overlap, STEP is
  // the filter's width, and the columns are not evenly spaced in the image.
  COLUMNS_READ = (STRIP - 1) * STEP + FILTER_WIDTH,
};

typedef const x_element* footprint[FILTER_HEIGHT][COLUMNS_READ];

// Integers are multiplied as floats, less their zero point.
#ifdef PADDING
#define LOAD(from) (as_reals(load_bytes(from, (x_element)(-1) < 0)) - zero)
#else
#define PADDING(args) 0
#define LOAD(from) load_channels(from, 1)
#endif

HAL_FUNCTION vector load_member(const x_element* from, hal_index channel, hal_index member,
                                real zero) {
  if (GROUP >= LANES) return x_load(from + (channel & -GROUP) + member) - (vector){0};
  const vector all = LOAD(from + channel);
  lane_numbers firsts;
  UNROLLED (lane, LANES) firsts[lane] = lane & -GROUP;
  return GROUP > 1 ? shuffled(all, firsts + (int)member) : all;
}

// Padding reads from a run of zeros.
HAL_FUNCTION void locate(footprint under, const hal_arguments* args, pixel at, hal_index first,
                         const x_element* zeros) {
  const hal_index* stride = args->x.stride;
  UNROLLED (i, FILTER_HEIGHT) {
    const hal_index v = pixel_under(args, 0, at.row, i);
    const x_element* line = args->x.data + at.image * stride[0] + v * stride[2] + first;
    UNROLLED (k, COLUMNS_READ) {
      const hal_index u = pixel_under(args, 1, at.column + k / STEP, k % STEP);
      const bool inside = is_inside(args, 0, v) & is_inside(args, 1, u);
      under[i][k] = inside ? line + u * stride[3] : zeros + LANES;
    }
  }
}

// The last vector ends with the last channel. So it may overlap the one before, or start before 0.
FUSING void convolve_strip(footprint under, const real* weights, hal_index tap_step,
                           hal_index count, real zero, real (*to)[LANES + RUN]) {
  FUSE for (hal_index next = 0; next < count; next += LANES) {
    const hal_index channel = min(next, count - LANES);
    vector sums[STRIP] = {0};
    for (int i = 0; i < FILTER_HEIGHT; ++i) {
      HAL_ROLLED for (hal_index member = 0; member < GROUP; ++member) {
        const real* row = weights + (i * FILTER_WIDTH * GROUP + member) * tap_step + channel;
        vector taps[FILTER_WIDTH];
        UNROLLED (j, FILTER_WIDTH) taps[j] = *(const vector*)(row + j * GROUP * tap_step);
        UNROLLED (k, COLUMNS_READ) {
          const vector input = load_member(under[i][k], channel, member, zero);
          UNROLLED (w, STRIP) {
            if (k >= w * STEP && k < w * STEP + FILTER_WIDTH) sums[w] += input * taps[k - w * STEP];
          }
        }
      }
    }
    UNROLLED (w, STRIP) *(vector*)(to[w] + LANES + channel) = sums[w];
  }
}

HAL_KERNEL(depthwise) {
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_axis columns = HAL_WINDOW.axes[COLUMNS], channels = HAL_WINDOW.axes[FILTERS];
  real sums[STRIP][LANES + RUN] ALIGNED;
  x_element zeros[RUN + LANES];
  for (int k = 0; k < RUN + LANES; ++k) zeros[k] = PADDING(&args);
  footprint under;
  for (hal_index first = channels.start; first < channels.end; first += RUN) {
    const hal_index count = min(channels.end - first, RUN);
    HAL_FOR(IMAGES, image) HAL_FOR(ROWS, row) {
      for (hal_index column = columns.start; column < columns.end; column += STRIP) {
        locate(under, &args, (pixel){image, row, column}, first, zeros);
        convolve_strip(under, args.packed.data + first, args.packed.shape[packed_rank - 1], count,
                       PADDING(&args), sums);
        finish_run(&args, (pixel){image, row, column}, min(columns.end - column, STRIP), first,
                   count, sums[0] + LANES, LANES + RUN);
      }
    }
  }
}
