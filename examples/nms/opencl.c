// Non-maximum suppression on OpenCL. See nms.h. The state of a load is its compiled kernels.
#include <CL/cl.h>
#include <stdio.h>

#include "nms.h"

#define DEVICE_CODE(...) #__VA_ARGS__

static const char* const source =
    "#pragma OPENCL FP_CONTRACT OFF\n"
#include "examine_box.h"
    "kernel void examine(real threshold, global char* boxes, global char* scores,"
    "                    global unsigned* table, long8 at) {"
    "  examine_box(get_global_id(0), get_global_size(0), threshold, boxes + at.s0, at.s1, at.s2,"
    "              scores + at.s3, at.s4, table);"
    "}";

typedef struct {
  cl_kernel kernels[2];  // For float and double. Each is compiled at its first use.
} state;

static int32_t report(hal_call* call, cl_int error) {
  if (error == CL_SUCCESS) return HAL_OK;
  char message[64];
  snprintf(message, sizeof message, "OpenCL gave the error %d", error);
  return hal_fail(call, DRIVER_FAILED, message);
}

static cl_int compile(hal_call* call, const char* options, cl_kernel* kernel) {
  hal_log(call, HAL_DEBUG, "compiling the kernel");
  cl_int error;
  const char* text = source;
  cl_program program = clCreateProgramWithSource(call->context, 1, &text, NULL, &error);
  if (error) return error;
  error = clBuildProgram(program, 0, NULL, options, NULL, NULL);
  if (!error) *kernel = clCreateKernel(program, "examine", &error);
  clReleaseProgram(program);
  return error;
}

static int32_t fill_table(hal_call* call, int count, unsigned* table, size_t nbytes) {
  const int is_double = call->precision == HAL_FLOAT64;
  const char* options =
      is_double ? "-DGLOBAL=global -Dreal=double" : "-DGLOBAL=global -Dreal=float";
  cl_kernel* kernel = &((state*)call->state)->kernels[is_double];
  cl_int error = *kernel ? CL_SUCCESS : compile(call, options, kernel);
  cl_mem rows = hal_allocate(call, nbytes, HAL_UNTIL_RETURN);
  if (!rows) return NO_MEMORY;

  const hal_tensor *boxes = &call->tensors[0], *scores = &call->tensors[1];
  const cl_long8 at = {
      {boxes->offset, boxes->strides[0], boxes->strides[1], scores->offset, scores->strides[0]}};
  const size_t items = count;
  if (!error) error = clSetKernelArg(*kernel, 0, is_double ? 8 : 4, call->params);
  if (!error) error = clSetKernelArg(*kernel, 1, sizeof(cl_mem), &boxes->handle);
  if (!error) error = clSetKernelArg(*kernel, 2, sizeof(cl_mem), &scores->handle);
  if (!error) error = clSetKernelArg(*kernel, 3, sizeof(cl_mem), &rows);
  if (!error) error = clSetKernelArg(*kernel, 4, sizeof at, &at);
  if (!error)
    error = clEnqueueNDRangeKernel(call->queue, *kernel, 1, NULL, &items, NULL, 0, NULL, NULL);
  if (!error)
    error = clEnqueueReadBuffer(call->queue, rows, CL_TRUE, 0, nbytes, table, 0, NULL, NULL);
  return report(call, error);
}

static int32_t init(hal_call* call) {
  call->state = calloc(1, sizeof(state));
  return call->state ? HAL_OK : hal_fail(call, NO_MEMORY, "the host has no memory");
}

static void clean_up(hal_call* call) {
  state* own = call->state;
  for (int k = 0; k < 2; ++k)
    if (own->kernels[k]) clReleaseKernel(own->kernels[k]);
  free(own);
}

const hal_library hal_extension = {HAL_ABI_VERSION, "opencl", init, clean_up, 1, functions};
