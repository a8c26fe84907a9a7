// Convolution with one filter for each channel, with channels last, on a processor. A work-item
// takes a row of the window (image, row, column, channel), a vector of channels and a strip of
// pixels at a time. `packed` is (1, kh, kw, channels).

enum { LANES = VECTOR_BYTES / sizeof(real), STRIP = 7 };
typedef real vector __attribute__((ext_vector_type(LANES), aligned(sizeof(real))));

HAL_GROUP_KERNEL(depthwise) {
#pragma OPENCL FP_CONTRACT ON
  const hal_arguments args = HAL_ARGUMENTS;
  const hal_index image = hal_position(&HAL_WINDOW, 0), row = hal_position(&HAL_WINDOW, 1);
  const hal_axis columns = HAL_WINDOW.axes[2], channels = HAL_WINDOW.axes[3];
  for (hal_index column = columns.start; column < columns.end; column += STRIP) {
    for (hal_index next = channels.start; next < channels.end; next += LANES) {
      // The last vector ends with the last channel, and so may overlap the one before.
      const hal_index first = min(next, args.x.shape[1] - LANES);
      vector sums[STRIP];
      HAL_UNROLL for (int w = 0; w < STRIP; ++w) sums[w] = 0;
      for (hal_index i = 0; i < args.filter_size[0]; ++i) {
        const hal_index v = row * args.stride[0] + i * args.dilation[0] - args.pad[0];
        const hal_index line = image * args.x.stride[0] + v * args.x.stride[2] + first;
        const hal_index width = HAL_IS_BELOW(v, args.x.shape[2]) ? args.x.shape[3] : 0;
        for (hal_index j = 0; j < args.filter_size[1]; ++j) {
          const hal_index tap = (i * args.filter_size[1] + j) * args.packed.shape[3] + first;
          const vector weights = *(__global const vector*)(args.packed.data + tap);
          HAL_UNROLL for (int w = 0; w < STRIP; ++w) {
            const hal_index u = (column + w) * args.stride[1] + j * args.dilation[1] - args.pad[1];
            vector pixel = 0;
            if (HAL_IS_INSIDE(u, width))
              pixel = *(__global const vector*)(args.x.data + line + u * args.x.stride[3]);
            sums[w] += pixel * weights;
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
