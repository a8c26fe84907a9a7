// Convolution with channels last, in groups of GROUP channels and as many filters, on a processor.
// A work-item takes a row of the window (image, row, column, channel), a vector of channels and a
// strip of pixels at a time. `packed` is (1, kh, kw, GROUP, filters).

enum { LANES = VECTOR_BYTES / sizeof(real), STRIP = 7 };
typedef real vector __attribute__((ext_vector_type(LANES), aligned(sizeof(real))));
#define VECTOR_AT(pointer) (*(__global const vector*)(pointer))

HAL_GROUP_KERNEL(depthwise) {
#pragma OPENCL FP_CONTRACT ON
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_index image = hal_position(&HAL_WINDOW, 0), row = hal_position(&HAL_WINDOW, 1);
  const hal_axis columns = HAL_WINDOW.axes[2], channels = HAL_WINDOW.axes[3];
  for (hal_index column = columns.start; column < columns.end; column += STRIP) {
    for (hal_index next = channels.start; next < channels.end; next += LANES) {
      // The last vector ends with the last channel, and so may overlap the one before.
      const hal_index first = min(next, args.x.shape[1] - LANES);
      const hal_index source = GROUP > LANES ? first & -GROUP : first;
      const hal_index left = column * args.stride[1] - args.pad[1];
      vector sums[STRIP];
      HAL_UNROLL for (int w = 0; w < STRIP; ++w) sums[w] = 0;
      for (hal_index i = 0; i < args.filter_size[0]; ++i) {
        const hal_index v = row * args.stride[0] + i * args.dilation[0] - args.pad[0];
        const hal_index line = image * args.x.stride[0] + v * args.x.stride[2];
        const hal_index width = HAL_IS_BELOW(v, args.x.shape[2]) ? args.x.shape[3] : 0;
        // Each member of a group takes a turn in all the lanes of that group.
        HAL_UNROLL for (int member = 0; member < GROUP; ++member) {
          HAL_UNROLL for (int j = 0; j < args.filter_size[1]; ++j) {
            const hal_index tap[] = {0, i, j, member, first};
            const vector weights = VECTOR_AT(args.packed.data + packed_offset(&args.packed, tap));
            HAL_UNROLL for (int w = 0; w < STRIP; ++w) {
              const hal_index u = left + w * args.stride[1] + j * args.dilation[1];
              const bool is_inside = HAL_IS_BELOW(u, width);
              const hal_index at = (is_inside ? line + u * args.x.stride[3] : 0) + source;
              const vector all = VECTOR_AT(args.x.data + at + (member & -LANES));
              vector pixel;
              HAL_UNROLL for (int k = 0; k < LANES; ++k) pixel[k] =
                  all[(k & -GROUP) + member % LANES];
              sums[w] += (is_inside ? pixel : 0) * weights;
            }
          }
        }
      }

      union {
        vector whole;
        real lanes[LANES];
      } results[STRIP];
      HAL_UNROLL for (int w = 0; w < STRIP; ++w) results[w].whole = sums[w];
      const hal_index count = min(channels.end - next, LANES);
      for (hal_index w = 0; w < min(columns.end - column, STRIP); ++w) {
        HAL_INDEPENDENT for (hal_index k = 0; k < count; ++k) {
          const hal_index point[] = {image, next + k, row, column + w};
          hal_finish(&args, point, results[w].lanes[next - first + k]);
        }
      }
    }
  }
}
