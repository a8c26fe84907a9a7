// Non-maximum suppression on CUDA. See nms.h.
#include "nms.h"

#define DEVICE_CODE(...) \
  template <class real>  \
  __device__ __VA_ARGS__
#define GLOBAL
#include "examine_box.h"

template <class real>
__global__ void examine(int count, real threshold, const char* boxes, long box_stride,
                        long side_stride, const char* scores, long score_stride, unsigned* table) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count)
    examine_box(i, count, threshold, boxes, box_stride, side_stride, scores, score_stride, table);
}

template <class real>
static void launch(hal_call* call, int count, unsigned* rows) {
  const hal_tensor *boxes = &call->tensors[0], *scores = &call->tensors[1];
  examine<real><<<(count + 63) / 64, 64, 0, (cudaStream_t)call->queue>>>(
      count, hal_param(call, 0), (const char*)hal_data(boxes), boxes->strides[0], boxes->strides[1],
      (const char*)hal_data(scores), scores->strides[0], rows);
}

static int32_t fill_table(hal_call* call, int count, unsigned* table, size_t nbytes) {
  unsigned* rows = (unsigned*)hal_allocate(call, nbytes, HAL_UNTIL_RETURN);
  if (!rows) return NO_MEMORY;
  (call->precision == HAL_FLOAT32 ? launch<float> : launch<double>)(call, count, rows);
  cudaStream_t stream = (cudaStream_t)call->queue;
  cudaError_t error = cudaGetLastError();
  if (!error) error = cudaMemcpyAsync(table, rows, nbytes, cudaMemcpyDeviceToHost, stream);
  if (!error) error = cudaStreamSynchronize(stream);
  return error ? hal_fail(call, DRIVER_FAILED, cudaGetErrorString(error)) : HAL_OK;
}

const hal_library hal_extension = {HAL_ABI_VERSION, "cuda", NULL, NULL, 1, functions};
