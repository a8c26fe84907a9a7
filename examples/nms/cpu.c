// Non-maximum suppression on the processor. See nms.h.
#include <tgmath.h>

#include "nms.h"

#define DEVICE_CODE(...) static __VA_ARGS__
#define GLOBAL

#define real float
#define examine_box examine_float_box
#include "examine_box.h"
#undef real
#undef examine_box

#define real double
#define examine_box examine_double_box
#include "examine_box.h"

static int32_t fill_table(hal_call* call, int count, unsigned* table, size_t nbytes) {
  (void)nbytes;
  const hal_tensor *boxes = &call->tensors[0], *scores = &call->tensors[1];
#define EXAMINE(function)                                                                       \
  function(i, count, hal_param(call, 0), hal_data(boxes), boxes->strides[0], boxes->strides[1], \
           hal_data(scores), scores->strides[0], table)
  for (int i = 0; i < count; ++i)
    call->precision == HAL_FLOAT32 ? EXAMINE(examine_float_box) : EXAMINE(examine_double_box);
  return HAL_OK;
}

const hal_library hal_extension = {HAL_ABI_VERSION, "cpu", NULL, NULL, 1, functions};
