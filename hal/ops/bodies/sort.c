// `out` is a heap with the last of the chosen on top. It is built, then offered the other items,
// and then emptied from the back. Each of those steps ends by sifting one item down.
const hal_int64 count = out_shape[1], parents = count / 2, others = x_shape[1] - count;
for (hal_int64 k = 0; k < count; ++k) out(row, k) = k;

for (hal_int64 step = -parents; step < others + count - 1; ++step) {
  hal_int64 item, at = 0, size = count;
  if (step < 0) {
    at = -1 - step;
    item = out(row, at);
  } else if (step < others) {
    item = count + step;
    if (!precedes(row, item, out(row, 0), descends)) continue;
  } else {
    size = count - 1 - (step - others);
    item = out(row, size);
    out(row, size) = out(row, 0);
  }
  for (hal_int64 child = 2 * at + 1; child < size; at = child, child = 2 * at + 1) {
    if (child + 1 < size && precedes(row, out(row, child), out(row, child + 1), descends)) ++child;
    if (!precedes(row, item, out(row, child), descends)) break;
    out(row, at) = out(row, child);
  }
  out(row, at) = item;
}
