// The part of non-maximum suppression that runs on the host, whatever the backend.
//
//   nms([threshold], [boxes, scores]) -> the indices of the boxes to keep, the best first
//
// `boxes` is (count, 4): left, top, right, bottom. A box goes if its intersection over union with a
// better box that stays is above the threshold.
#include <hal_extension.h>
#include <stdlib.h>

enum { BAD_TENSORS = 1, NO_MEMORY, DRIVER_FAILED };

static size_t row_words(int count) { return 1 + ((size_t)count + 31) / 32; }

// Each backend's file defines this: run examine_box for every box, and bring the table to the host.
static int32_t fill_table(hal_call* call, int count, unsigned* table, size_t nbytes);

// Lists the boxes that stay at the start of `order`, and counts them.
static int sweep(const unsigned* table, int count, unsigned* order, unsigned* removed) {
  const size_t words = row_words(count);
  for (int i = 0; i < count; ++i) order[table[i * words]] = i;
  int kept = 0;
  for (int place = 0; place < count; ++place) {
    const unsigned i = order[place];
    if (removed[i / 32] >> i % 32 & 1) continue;
    order[kept++] = i;
    for (size_t word = 1; word < words; ++word) removed[word - 1] |= table[i * words + word];
  }
  return kept;
}

static int32_t nms(hal_call* call) {
  const hal_tensor *boxes = &call->tensors[0], *scores = &call->tensors[1];
  if (boxes->dtype != call->precision || scores->dtype != call->precision)
    return hal_fail(call, BAD_TENSORS, "boxes and scores must have the threshold's dtype");
  if (boxes->rank != 2 || boxes->shape[1] != 4 || scores->rank != 1 ||
      scores->shape[0] != boxes->shape[0])
    return hal_fail(call, BAD_TENSORS, "boxes must be (count, 4), and scores (count,)");
  if (boxes->shape[0] > 1 << 16) return hal_fail(call, BAD_TENSORS, "at most 65,536 boxes fit");
  const int count = (int)boxes->shape[0];
  if (!count) return HAL_OK;

  const size_t words = count * row_words(count);
  unsigned* table = (unsigned*)calloc(words + count + row_words(count), sizeof(unsigned));
  if (!table) return hal_fail(call, NO_MEMORY, "the host has no memory for the table");
  int32_t code = fill_table(call, count, table, words * sizeof(unsigned));
  if (code == HAL_OK) {
    unsigned* order = table + words;
    const int64_t kept = sweep(table, count, order, order + count);
    void* result = hal_result(call, 1, &kept);
    for (int i = 0; result && i < kept; ++i) hal_store(call, result, i, order[i]);
  }
  free(table);
  return code;
}

static const hal_function functions[] = {{"nms", nms, /*params*/ 1, /*inputs*/ 2, /*outputs*/ 0}};
